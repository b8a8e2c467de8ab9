"""Checks a program against eager PyTorch over a sequence of calls, by every route."""

import copy
import types

import torch
from support import assert_same, operators_run, reloaded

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
    return {"loaded": reloaded(compiled), "cpu": compiled, "interpreter": build("interpreter")}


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
