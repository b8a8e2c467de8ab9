import torch
from support import operators_run

#: Any of them shows that a layer has run in PyTorch.
LAYERS = ("linear", "addmm", "mm", "matmul", "conv", "embedding", "layer_norm", "attention")


def layers_in_pytorch(function):
    with torch.no_grad():
        names = [name.removeprefix("aten::") for name in operators_run(function)]
    return [name for name in names if name.startswith(LAYERS) or name.endswith("attention")]


def compiled(function, *args, **kwargs):
    """The result of a call for inference, none of whose layers PyTorch may run."""
    with torch.no_grad():
        result = function(*args, **kwargs)
    assert not layers_in_pytorch(lambda: function(*args, **kwargs))
    return result
