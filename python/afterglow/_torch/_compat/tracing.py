"""The private names of export, Dynamo and symbolic sizes. Importing them takes a second."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import torch

from afterglow._torch._compat.versions import private_names

with private_names():
    from torch._decomp import core_aten_decompositions, decomposition_table
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.exc import UserError
    from torch._dynamo.output_graph import OutputGraph
    from torch._dynamo.source import ConstantSource
    from torch._export import utils as export_utils
    from torch._functorch._aot_autograd.descriptors import PlainAOTInput
    from torch._guards import TracingContext, detect_fake_mode
    from torch._library.fake_impl import FakeImplCtx
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
    from torch.export import _trace as export_trace
    from torch.export.dynamic_shapes import (
        _combine_args as combine_args,
        _tree_map_with_path as tree_map_with_path,
    )
    from torch.fx.experimental.proxy_tensor import _ModuleStackTracer as ModuleStackTracer
    from torch.fx.experimental.symbolic_shapes import ShapeEnv
    from torch.utils._sympy import functions as size_functions
    from torch.utils._sympy.functions import FloorDiv, Identity, Max
    from torch.utils._sympy.printers import PythonPrinter
    from torch.utils._sympy.symbol import SymT
    from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

    # The package has a function of the same name.
    cond_module = importlib.import_module("torch._higher_order_ops.cond")

_HAS_SIZE_OBLIVIOUS = "size_oblivious" in inspect.signature(ShapeEnv.evaluate_sym_node).parameters


def forget_checks_on(number: torch.SymInt) -> None:
    """Makes a symbol from the data unknown again, if checks have pinned it down."""
    symbol, environment = number.node._expr, number.node.shape_env
    assert environment is not None
    if symbol != number.node.expr and environment.is_unbacked_symint(symbol):
        environment.replacements.pop(symbol, None)
        environment.var_to_range[symbol] = ValueRanges.unknown_int()
        environment._replacements_version_counter += 1
        environment._update_version_counter()


def as_question_hook(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a wrapper of `ShapeEnv.evaluate_sym_node` from one that takes the original, the
    environment, the node and a fallback value. Older releases also have `size_oblivious`."""
    if not _HAS_SIZE_OBLIVIOUS:
        return hook

    def older(
        original: Callable[..., Any],
        environment: Any,
        node: Any,
        size_oblivious: bool = False,
        fallback_value: Any = None,
    ) -> Any:
        def ask(environment: Any, node: Any, fallback_value: Any) -> Any:
            return original(environment, node, size_oblivious, fallback_value)

        return hook(ask, environment, node, fallback_value)

    return older


def merge_branch_results(original: Callable[..., Any], a: Any, b: Any, mode: Any) -> Any:
    """Wraps `_merge_output`. Older releases take the strides of a size that may be 0, which have
    `Max(1, n)` in them, for those of a tensor that is not dense."""
    try:
        return original(a, b, mode)
    except RuntimeError:
        are_tensors = isinstance(a, FakeTensor) and isinstance(b, FakeTensor)
        if not are_tensors or len({str((x.dtype, x.shape, x.stride())) for x in (a, b)}) > 1:
            raise
    with mode:
        return torch.empty_strided(a.shape, a.stride(), dtype=a.dtype, device=a.device)
