"""Every operator of the library against eager PyTorch, on PyTorch's own samples.

The ATen calls that a sample makes are replayed one by one, without export. By default this takes
a few samples of each operator. With --sweep it takes all, in six dtypes.
"""

import random

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import afterglow
from afterglow import _core, _dtypes, _fx

DEFINED = {name.removeprefix("aten::") for name in _core.operator_names()}
SWEPT_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool)
# Eager rounds to bfloat16 between the steps of composite operators, and Afterglow only at the end.
TOLERANCES = {
    torch.float32: (1e-4, 1e-4),
    torch.float64: (1e-7, 1e-7),
    torch.bfloat16: (5e-2, 5e-2),
}


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        def snapshot(tree):
            return pytree.tree_map_only(torch.Tensor, torch.clone, tree)

        arguments = snapshot((args, kwargs or {}))
        result = op(*args, **(kwargs or {}))
        self.calls.append((op, arguments, snapshot(result)))
        return result


def replay(op, arguments, backend):
    importer = _core.Importer(_core.DType.float32)
    inputs = []

    def as_input(tensor):
        if tensor.layout is not torch.strided:
            raise afterglow.UnsupportedError("sparse")
        inputs.append(tensor)
        return importer.input("x", _dtypes.from_torch(tensor.dtype), list(tensor.shape))

    args, kwargs = pytree.tree_map_only(torch.Tensor, as_input, arguments)
    results = importer.call(op._schema.name, _fx._by_schema(op, args, kwargs), "", "")
    imported = importer.finish(pytree.tree_leaves(results))
    executable = _core.compile(imported, backend)
    outputs = [
        torch.empty(shape, dtype=_dtypes.to_torch(dtype))
        for dtype, shape in executable.output_types
    ]
    executable.run(inputs, outputs, 1, False)
    return [(inputs if is_input else outputs)[i] for is_input, i in imported.results]


def is_specified(op, arguments):
    """PyTorch promises neither what `empty` holds nor the order of ties in an unstable sort."""
    args, kwargs = arguments
    if ("sort" in op.name() or "topk" in op.name()) and not kwargs.get("stable"):
        return args[0].unique().numel() == args[0].numel()
    return "empty" not in op.name()


def calls_of(info, sample):
    # Inference mode hands composite operators to the recorder whole.
    with torch.inference_mode(), Recorder() as recorder:
        info(sample.input, *sample.args, **sample.kwargs)
    return [call for call in recorder.calls if is_specified(*call[:2])]


def is_ours(info):
    return (info.aten_name or info.name.rpartition(".")[2]) in DEFINED or "interpolate" in info.name


@pytest.mark.parametrize("info", [i for i in op_db if is_ours(i)], ids=lambda i: i.formatted_name)
def test_operator(info, request):
    sweep = request.config.getoption("--sweep")
    compared = 0
    for dtype in [d for d in SWEPT_DTYPES if d in info.supported_dtypes("cpu")][
        : None if sweep else 1
    ]:
        samples = list(info.sample_inputs("cpu", dtype))
        random.Random(0).shuffle(samples)
        calls = (call for sample in samples for call in calls_of(info, sample))
        for op, arguments, expected in calls:
            try:
                results = [replay(op, arguments, backend) for backend in _core.Backend]
            except afterglow.UnsupportedError:
                continue
            expected = pytree.tree_leaves(expected)
            rtol, atol = TOLERANCES.get(expected[0].dtype, (0, 0)) if expected else (0, 0)
            for backend, actual in zip(_core.Backend, results, strict=True):
                where = f"{op} on {backend.name} with {arguments}"
                torch.testing.assert_close(
                    actual,
                    expected,
                    rtol=rtol,
                    atol=atol,
                    equal_nan=True,
                    msg=lambda m, w=where: f"{m}\n{w}",
                )
            compared += 1
            if compared >= 4 and not sweep:
                return
    if not compared:
        pytest.skip("none of its samples makes a call that the library has")
