import copy
import functools
import io
import subprocess
import sys
import tempfile
import textwrap

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import afterglow
from afterglow import _core
from afterglow._reports.steps import reports_of
from afterglow._runtime.calls import ModuleCode
from afterglow._torch.lower.plan import Plan
from afterglow._torch.verify.trials import error_of

ALL_TARGETS = [target.name for target in _core.targets() if target.runs_here]
#: Those whose float32 code differs.
TARGETS = [t.name for t in _core.targets() if t.runs_here and not t.only_adds_dots]


def since(release, reason):
    """For a test of something that older releases of PyTorch lack or do otherwise."""
    return pytest.mark.skipif(
        torch.__version__ < release, reason=f"before PyTorch {release}, {reason}"
    )


class Net(torch.nn.Module):
    """A module from a function. If there are layers, the function gets the module first."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs) if self._modules else self.function(*inputs)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5, equal_nan=True)


def distance(actual, expected):
    """For random programs, whose values are near 1: a small result has come from cancellation."""
    if not (error := error_of(actual, expected)) or not expected.is_floating_point():
        return error
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return error
    scale = max(float(expected.abs().nan_to_num(0, 0, 0).max()), 1)
    is_same = (actual == expected) | (actual.isnan() & expected.isnan())
    return float((actual - expected).abs().masked_fill(is_same, 0).max()) / scale


def assert_same_memory(actual, expected, strides=True):
    """The same tensors share storage, and axes longer than 1 have the same strides."""

    def layout(tree):
        tensors = [t for t in pytree.tree_leaves(tree) if isinstance(t, torch.Tensor) and t.numel()]
        storages = [t.untyped_storage().data_ptr() for t in tensors]
        steps = [[s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1] for t in tensors]
        return [storages.index(storage) for storage in storages], strides and steps

    assert layout(actual) == layout(expected)


def reloaded(model):
    model.save(file := io.BytesIO())
    return afterglow.load(file.getvalue())


def mapped(model):
    """Through a compiled file, which is gone by the time the model runs."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_compiled(path := f"{folder}/model.agx")
        return afterglow.load_compiled(path)


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def operators_run(function):
    """The names of the operators that PyTorch runs."""
    names = []

    class Recorder(TorchDispatchMode):
        supports_higher_order_operators = True

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            names.append(
                op._schema.name if hasattr(op, "_schema") else f"higher_order::{op.name()}"
            )
            return op(*args, **(kwargs or {}))

    with Recorder():
        function()
    return names


def check(model, *inputs, backends=("cpu", "interpreter")):
    """Compiles with nothing left to PyTorch, and compares the results and inputs with eager's."""
    with torch.no_grad():
        eager_inputs = copy.deepcopy(inputs)
        expected = model(*eager_inputs)
    for backend in backends:
        compiled = afterglow.compile(model, inputs, backend=backend, fallback=False)
        our_inputs = copy.deepcopy(inputs)
        assert_same(compiled(*our_inputs), expected)
        assert_same(our_inputs, eager_inputs)
    return compiled


def run_python(code, **options):
    """Runs code in a new process, and returns what it printed."""
    return output_of(sys.executable, "-c", textwrap.dedent(code), timeout=600, **options)


def plant(monkeypatch, change, backend=None):
    """Plants a fault in the code that is compiled from now on. `change` gets the arguments and the
    code's own function, and returns the results."""

    def wrap(kind, method, faulty):
        original = kind.__init__

        def init(self, *args):
            original(self, *args)
            targets = {report.target for report in reports_of(self.steps)}
            if targets and backend in (None, "interpreter" if "interpreter" in targets else "cpu"):
                setattr(self, method, functools.partial(faulty, getattr(self, method)))

        monkeypatch.setattr(kind, "__init__", init)

    wrap(ModuleCode, "run", lambda run, given, *rest: change(given, lambda *x: run(x, *rest)))
    wrap(Plan, "call", lambda call, *given: change(given, call))


def tiny_bert(kind, **settings):
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    sizes |= {"vocab_size": 99, "num_hidden_layers": 1, "max_position_embeddings": 32}
    return kind(transformers.BertConfig(**sizes | settings)).eval()


def tokens(batch, length):
    """As a tokenizer returns them. Each row has one more token of padding than that before."""
    import transformers

    mask = torch.arange(length) < (length - torch.arange(batch)).clamp(min=1)[:, None]
    ids = torch.randint(1, 99, (batch, length)) * mask
    return transformers.BatchEncoding({"input_ids": ids, "attention_mask": mask.long()})
