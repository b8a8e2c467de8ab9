import copy
import subprocess
import sys
import textwrap

import torch

import afterglow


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
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
