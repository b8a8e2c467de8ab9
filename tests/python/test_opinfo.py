"""PyTorch's own database of operators and samples, against eager PyTorch.

By default this takes a seeded slice. With --sweep it takes every entry and sample, and ends with
a count of the entries that are wholly native. --dtypes chooses the dtypes.
"""

import random
import warnings

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from afterglow import _nodes
from afterglow._options import Options
from afterglow._partition import partition
from afterglow._program import from_module
from afterglow._trials import error_of

# Eager rounds to 16 bits between the steps of composite operators, and Afterglow only at the end.
TOLERANCES = {
    torch.float32: (1e-4, 1e-4),
    torch.float64: (1e-7, 1e-7),
    torch.float16: (1e-2, 1e-2),
    torch.bfloat16: (5e-2, 5e-2),
}


def capture(function, tensors):
    """The graph that export would give, in a fraction of the time. None if there is none."""
    try:
        with torch.inference_mode(False):
            trace = make_fx(
                function, tracing_mode="fake", pre_dispatch=True, _allow_non_fake_inputs=True
            )
            return trace(*tensors)
    except Exception:  # noqa: BLE001 - PyTorch cannot capture this sample
        return None


def run(function, tensors):
    torch.manual_seed(0)
    copies = [copy_of(tensor) for tensor in tensors]
    return [*function(*copies), *copies]


def copy_of(tensor):
    """With the same strides, and the same storage around it."""
    if tensor.layout is not torch.strided:
        return tensor.clone()
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def is_specified(graph, tensors):
    """PyTorch promises neither what `empty` holds nor the order of ties in an unstable sort."""
    for node in graph.graph.nodes:
        name = _nodes.name_of(node)
        if node.op == "call_function" and ("sort" in name or "topk" in name):
            return node.kwargs.get("stable") or tensors[0].unique().numel() == tensors[0].numel()
    return True


def is_half(tensor):
    return tensor.dtype in (torch.float16, torch.bfloat16)


def type_of(value):
    return (value.dtype, value.shape) if isinstance(value, torch.Tensor) else repr(value)


def assert_values(actual, expected, where):
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, torch.Tensor):
            rtol, atol = TOLERANCES.get(theirs.dtype.to_real(), (0, 0))
            torch.testing.assert_close(
                ours, theirs, rtol=rtol, atol=atol, equal_nan=True, msg=lambda m: f"{m}\n{where}"
            )


def is_ill_conditioned(graph, tensors, actual, expected):
    """Whether eager's own rounding takes it about as far from the float64 result as ours does."""
    exact = run(graph, [t.double() if t.dtype is torch.float32 else t for t in tensors])
    return all(
        error_of(ours.to(best.dtype), best) <= 4 * error_of(theirs.to(best.dtype), best)
        for ours, theirs, best in zip(actual, expected, exact, strict=True)
    )


def check_sample(info, sample, backends, doubts):
    """Returns the operators that fell back, or None if the sample cannot be captured."""
    leaves, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def function(*given):
        rest = iter(given)
        first, args, kwargs = spec.unflatten(
            [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        )
        return pytree.tree_leaves(info(first, *args, **kwargs))

    expected = run(function, tensors)
    graph = capture(function, [copy_of(tensor) for tensor in tensors])
    if graph is None:
        return None
    has_values = (
        "empty" not in info.name and "resize" not in info.name and is_specified(graph, tensors)
    )
    if has_values and info.op.__name__ == "<lambda>":  # it may set a seed, which no graph records
        expected = run(graph, tensors)
    for backend in backends:
        plan = partition(from_module(graph), Options(backend)).plan
        actual = run(plan.run, tensors)
        where = f"{backend}: {graph.code}{sample.summary()}"
        assert list(map(type_of, actual)) == list(map(type_of, expected)), where
        if not has_values:
            continue
        try:
            assert_values(actual, expected, where)
        except AssertionError:
            if not any(map(is_half, tensors)):
                if not is_ill_conditioned(graph, tensors, actual, expected):
                    raise
                doubts.append(sample.summary())
                continue
            # Some of eager's 16-bit kernels round inside, and are further than we are from this.
            wide = run(function, [t.float() if is_half(t) else t for t in tensors])
            assert_values(actual, [w.to(a.dtype) for w, a in zip(wide, actual, strict=True)], where)
    return plan.fallbacks


def pytest_generate_tests(metafunc):
    sweep, dtypes = (metafunc.config.getoption(name) for name in ("--sweep", "--dtypes"))
    cases = [
        pytest.param(info, getattr(torch, dtype), id=f"{info.formatted_name}-{dtype}")
        for dtype in dtypes.split(",")
        for info in op_db
        if getattr(torch, dtype) in info.supported_dtypes("cpu")
        and "jiterator" not in info.name  # CUDA only
    ]
    metafunc.parametrize(("info", "dtype"), cases if sweep else random.Random(0).sample(cases, 400))


def test_operator(info, dtype, request, record_property):
    samples = list(info.sample_inputs("cpu", dtype))
    random.Random(0).shuffle(samples)
    most = request.config.getoption("--samples") or (
        None if request.config.getoption("--sweep") else 2
    )
    doubts = []
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        outcomes = [
            check_sample(info, sample, ("cpu", "interpreter"), doubts) for sample in samples[:most]
        ]
    if all(outcome is None for outcome in outcomes):
        pytest.skip("PyTorch can capture none of its samples")
    reasons = {f"{b.op}: {b.reason}" for outcome in outcomes for b in outcome or ()}
    record_property("native", (str(dtype), not reasons and None not in outcomes))
    print(*reasons, sep="\n")
    if doubts:
        pytest.xfail(f"over the tolerance on {len(doubts)} samples that amplify rounding errors")
