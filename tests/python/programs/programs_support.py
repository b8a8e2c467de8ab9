"""Checks a program against eager PyTorch over a sequence of calls, by every route."""

import copy
import types

import numpy
import torch
from support import assert_same, mapped, operators_run, reloaded, run_python
from torch.utils import _pytree as pytree

import afterglow

R = torch.randn
#: What a call may ask of PyTorch: memory, and other views of it.
FREE = {"empty", "empty_strided", "view_as_real", "view_as_complex", "_local_scalar_dense"}


class Net(torch.nn.Module):
    """A module from a function of the module and the arguments. Plain tensors become buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)
        self.eval()
        self.forward = types.MethodType(function, self)


def routes(model, example, dynamic_shapes=None):
    def build(backend):
        options = {"backend": backend, "dynamic_shapes": dynamic_shapes, "fallback": False}
        return afterglow.compile(copy.deepcopy(model), copy.deepcopy(example), **options)

    compiled = build("cpu")
    return {
        "loaded": reloaded(compiled),
        "mapped": mapped(compiled),
        "cpu": compiled,
        "interpreter": build("interpreter"),
    }


def check_calls(model, calls, dynamic_shapes=None, same=assert_same):
    """The first call is the example. Returns the compiled models by route."""
    models = routes(model, calls[0], dynamic_shapes)
    eager = copy.deepcopy(model)
    for arguments in calls:
        theirs = copy.deepcopy(arguments)
        with torch.no_grad():
            expected = eager(*theirs)
        for route, fast in models.items():
            ours, results = copy.deepcopy(arguments), []
            ran = operators_run(lambda: results.append(fast(*ours)))  # noqa: B023
            same(results[0], expected)
            assert_same(ours, theirs)
            assert route != "loaded" or {name.removeprefix("aten::") for name in ran} <= FREE
    return models


def check_without_pytorch(fast, arguments, folder):
    """A process that cannot import torch gets this one's results."""
    fast.save(folder / "model.afterglow")
    numpy.savez(folder / "inputs.npz", *arguments)
    code = """
        import sys
        sys.modules["torch"] = None
        import numpy, afterglow
        results = afterglow.load("model.afterglow")(*numpy.load("inputs.npz").values())
        numpy.savez("results.npz", *(results if isinstance(results, tuple) else [results]))
    """
    run_python(code, cwd=folder)
    results = list(map(torch.from_numpy, numpy.load(folder / "results.npz").values()))
    assert_same(results, pytree.tree_leaves(fast(*arguments)))
