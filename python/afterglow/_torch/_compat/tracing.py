"""The private names of export, Dynamo and symbolic sizes. Importing them takes a second."""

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
    from torch.utils._sympy import functions as size_functions
    from torch.utils._sympy.functions import FloorDiv, Identity, Max
    from torch.utils._sympy.printers import PythonPrinter
    from torch.utils._sympy.symbol import SymT
    from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy


def forget_checks_on(number: torch.SymInt) -> None:
    """Makes a symbol from the data unknown again, if checks have pinned it down."""
    symbol, environment = number.node._expr, number.node.shape_env
    assert environment is not None
    if symbol != number.node.expr and environment.is_unbacked_symint(symbol):
        environment.replacements.pop(symbol, None)
        environment.var_to_range[symbol] = ValueRanges.unknown_int()
        environment._bump_replacements_version()
