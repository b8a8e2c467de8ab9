"""Helpers for tests of models that run through torch_glow. Each fails with AssertionError."""

from __future__ import annotations

import contextlib
import copy
import io
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.jit import _recursive, _script, _serialization, _trace
from torch.utils import _pytree as pytree

from torch_glow import _settings
from torch_glow._bridge import native
from torch_glow._graphs import GLOW_FUSION_GROUP, walk
from torch_glow._lowering import lower

GLOW_NODE_NAME = GLOW_FUSION_GROUP
SUBGRAPH_ATTR = "Subgraph"
DEFAULT_BACKEND = "Interpreter"


def ephemeral_torchglow_settings(
    fp16: bool = False,
    backend: str | None = None,
    fusion: bool = False,
    blocklist: Iterable[str] | None = None,
    accept_all_layouts: bool = False,
) -> contextlib.AbstractContextManager[None]:
    """These settings for the length of a `with` block."""
    return _settings._changed(
        convert_to_fp16=fp16,
        clip_fp16=fp16,
        backend=str(backend or DEFAULT_BACKEND),
        fusion_pass=fusion,
        blocklist=set(blocklist or ()),
    )


def freeze_rng_state() -> contextlib.AbstractContextManager[Any]:
    """Puts the CPU's random state back at the end of a `with` block."""
    frozen: contextlib.AbstractContextManager[Any] = torch.random.fork_rng(devices=[])
    return frozen


@contextlib.contextmanager
def no_fallback() -> Iterator[None]:
    """Fails if PyTorch had to run any fusion group during the `with` block."""
    before = native.group_statistics()[2]
    yield
    if count := native.group_statistics()[2] - before:
        raise AssertionError(f"fusion groups ran in PyTorch {count} times")


def assert_fused(
    fused_graph: torch.Graph,
    *ops: str | Iterable[str] | None,
    accept_any: bool = False,
    strict: bool = False,
) -> None:
    """Checks that each of the kinds is inside a fusion group.

    Args:
        fused_graph: What `graph_for` returned.
        ops: Kinds, one by one or as collections.
        accept_any: Require only that there is some group.
        strict: Also require that none of the kinds is outside the groups.
    """
    expected = {kind for op in ops if op for kind in ([op] if isinstance(op, str) else op)}
    outside = list(walk(fused_graph.nodes(), into_groups=False))
    groups = [node for node in outside if node.kind() == GLOW_FUSION_GROUP]
    inside = {node.kind() for group in groups for node in walk(group.g(SUBGRAPH_ATTR).nodes())}
    if accept_any and not groups:
        raise AssertionError(f"nothing was fused in\n{fused_graph}")
    if not accept_any and (missing := expected - inside):
        raise AssertionError(f"{sorted(missing)} were not fused in\n{fused_graph}")
    if strict and (left := expected & {node.kind() for node in outside}):
        raise AssertionError(f"{sorted(left)} are also outside the groups in\n{fused_graph}")


def assert_equivalent(
    result1_name: str,
    result1: Any,
    result2_name: str,
    result2: Any,
    atol: float = 5e-4,
    rtol: float = 1e-3,
) -> None:
    """Checks that two results have one structure, equal dtypes and shapes, and close values."""
    try:
        if len(pytree.tree_leaves(result1)) != len(pytree.tree_leaves(result2)):
            raise AssertionError("they hold different numbers of values")
        torch.testing.assert_close(result1, result2, atol=atol, rtol=rtol, equal_nan=True)
    except (AssertionError, TypeError, ValueError) as error:
        raise AssertionError(f"{result1_name} and {result2_name} differ: {error}") from None


def _jit(function: Any, inputs: Sequence[Any], scripted: bool, check_trace: bool = True) -> Any:
    """TorchScript that has not been optimised under other settings."""
    if not scripted:
        return _trace.trace(function, copy.deepcopy(tuple(inputs)), check_trace=check_trace)
    script = _script.script(function)
    if isinstance(script, torch.jit.ScriptModule):
        return _recursive.wrap_cpp_module(native.with_distinct_parameters(script._c))
    return torch._C._create_function_from_graph(script.name, script.graph.copy())


def _call(function: Any, inputs: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The result for copies of the inputs, and those copies afterwards."""
    copies = copy.deepcopy(inputs)
    return function(*copies), copies


def _require_module(module: object) -> None:
    if not isinstance(module, torch.nn.Module):
        raise AssertionError(f"only an nn.Module can be lowered, got {type(module).__name__}")


@torch.no_grad()
def jitVsGlow(
    f: Callable[..., Any],
    *inputs: Any,
    expected_fused_ops: Collection[str] | None = None,
    accept_all_ops: bool = False,
    check_trace: bool = True,
    atol: float = 5e-4,
    rtol: float = 1e-3,
    black_list: Iterable[str] | None = None,
    use_script: bool = False,
    use_fp16: bool = False,
    backend_name: str | None = None,
) -> None:
    """Checks that `f` fuses, with the expected kinds only inside groups, and keeps its results."""
    with ephemeral_torchglow_settings():
        expected = _call(_jit(f, inputs, use_script, check_trace), inputs)
    with ephemeral_torchglow_settings(use_fp16, backend_name, True, black_list):
        fused = _jit(f, inputs, use_script, check_trace)
        actual = _call(fused, inputs)
        graph = fused.graph_for(*copy.deepcopy(inputs))
    assert_fused(graph, accept_any=True)
    if not accept_all_ops:
        assert_fused(graph, expected_fused_ops, strict=True)
    assert_equivalent("Glow", actual, "TorchScript", expected, atol, rtol)


@torch.no_grad()
def compare_tracing_methods(
    module: torch.nn.Module,
    *inputs: Any,
    atol: float = 5e-4,
    rtol: float = 1e-3,
    reference: Any = None,
    fusible_ops: Collection[str] | None = None,
    fusion_blocklist: Iterable[str] | None = None,
    fp16: bool = False,
    scripted: bool = False,
    check_trace: bool = True,
    accept_all_layouts: bool = False,
    skip_to_glow: bool = False,
) -> None:
    """Checks that TorchScript, the fuser and lowering agree, and match `reference` if given."""
    _require_module(module)
    results = {} if reference is None else {"the reference": reference}
    with ephemeral_torchglow_settings(fp16, fusion=True, blocklist=fusion_blocklist):
        fused = _jit(module, inputs, scripted, check_trace)
        assert_fused(
            fused.graph_for(*copy.deepcopy(inputs)), fusible_ops, accept_any=fusible_ops is None
        )
        results["the fuser"] = _call(fused, inputs)[0]
    with ephemeral_torchglow_settings(fp16):
        script = _jit(module, inputs, scripted, check_trace)
        results["TorchScript"] = _call(script, inputs)[0]
        if not skip_to_glow:
            results["lowering"] = _call(lower(script, inputs, DEFAULT_BACKEND), inputs)[0]
    named = list(results.items())
    for i, first in enumerate(named):
        for second in named[i + 1 :]:
            assert_equivalent(*first, *second, atol, rtol)


@torch.no_grad()
def compare_tracing_methods_error(
    module: torch.nn.Module,
    *inputs: Any,
    fusible_ops: Collection[str] | None = None,
    fusion_blocklist: Iterable[str] | None = None,
    fp16: bool = False,
) -> None:
    """Checks that TorchScript, the fuser and lowering all raise."""
    _require_module(module)
    routes: dict[str, Callable[[], Any]] = {
        "the fuser": lambda: _jit(module, inputs, False),
        "TorchScript": lambda: _jit(module, inputs, False),
        "lowering": lambda: lower(module, inputs, DEFAULT_BACKEND),
    }
    for name, prepare in routes.items():
        with ephemeral_torchglow_settings(fp16, None, name == "the fuser", fusion_blocklist):
            try:
                _call(prepare(), inputs)
            except Exception:  # noqa: BLE001 - any error is what is wanted
                continue
        raise AssertionError(f"expected an error from {name}, but there was none")


@torch.no_grad()
def test_lowering(
    module: torch.nn.Module,
    *inputs: Any,
    fusible_ops: Collection[str] | None = None,
    fusion_blocklist: Iterable[str] | None = None,
    fp16: bool = False,
    scripted: bool = False,
    check_trace: bool = True,
    accept_all_layouts: bool = False,
) -> None:
    """Lowers the module, and lets any error through."""
    _require_module(module)
    with ephemeral_torchglow_settings(fp16):
        lower(_jit(module, inputs, scripted, check_trace), inputs, DEFAULT_BACKEND)


vars(test_lowering)["__test__"] = False  # or pytest collects it wherever it is imported


def _run_frozen(module: Any, args: Sequence[Any]) -> Any:
    with torch.no_grad(), freeze_rng_state():
        return _call(module, args)[0]


def assert_export_import_module(m: torch.jit.ScriptModule, args: Sequence[Any]) -> None:
    """Checks that a module keeps its results through saving and loading, by buffer and by path."""
    buffer = io.BytesIO()
    _serialization.save(m, buffer)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.pt")
        m.save(str(path))
        copies = [_serialization.load(io.BytesIO(buffer.getvalue())), _serialization.load(path)]
    expected = _run_frozen(m, args)
    for loaded in copies:
        assert_equivalent(
            "the module", expected, "its loaded copy", _run_frozen(loaded, args), 3e-4, 3e-4
        )


def check_jit_scriptable(
    nn_module: torch.nn.Module,
    args: Sequence[Any],
    unwrapper: Callable[[Any], Any] | None = None,
    skip: bool = False,
    eager_out: Any = None,
) -> None:
    """Checks that the scripted module gives eager's results, and survives saving and loading."""
    if skip:
        return
    script = _script.script(nn_module)
    expected = _run_frozen(nn_module, args) if eager_out is None else eager_out
    actual = _run_frozen(script, args)
    assert_equivalent(
        "eager", expected, "the script", unwrapper(actual) if unwrapper else actual, 1e-4, 1e-4
    )
    assert_export_import_module(script, args)


_check_jit_scriptable = check_jit_scriptable
