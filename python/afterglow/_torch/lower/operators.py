"""Hands one node at a time to the compiler's operator library."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx

from afterglow import _core
from afterglow._errors import Error, InternalError, UnsupportedError
from afterglow._torch._compat.core import OpOverload
from afterglow._torch.ir import dtypes, fx_nodes
from afterglow._torch.ir.sizes import is_dense, memory_order, shape_of
from afterglow._torch.ir.symbols import Symbols
from afterglow._torch.lower.decompose import Decomposer
from afterglow._torch.lower.unifying import Unifier
from afterglow._torch.tensors import as_real


class _InvalidCallError(UnsupportedError):
    """The library takes the call for one that eager refuses."""


def _has_empty_operand(node: fx.Node) -> bool:
    return any(0 in shape_of(x) for x in fx_nodes.tensors_in(fx_nodes.traced(node.all_input_nodes)))


def require_plain(traced: torch.Tensor) -> None:
    """Raises UnsupportedError unless the tensor's elements lie in memory as compiled code needs."""
    dtypes.of_parts(traced.dtype)
    if traced.layout is not torch.strided or traced.is_nested:
        raise UnsupportedError("only strided tensors are supported")
    if not traced.is_cpu and traced.device.type != "cpu":
        raise UnsupportedError(f"device {traced.device} is not the CPU")
    if traced.is_neg():
        raise UnsupportedError("a tensor is lazily negated")


def box_type(traced: Any) -> torch.dtype:
    """Of the tensor that holds a number."""
    if isinstance(traced, bool | torch.SymBool):
        return torch.bool
    return torch.float64 if isinstance(traced, float | torch.SymFloat) else torch.int64


def order_of(traced: Any) -> list[int]:
    """The axes of an input or an output from the outermost in memory, or none for row-major."""
    if not isinstance(traced, torch.Tensor):
        return []
    order = memory_order(traced)
    if order == sorted(order):
        return []
    return [*order, len(order)] if traced.is_complex() else order


def input_order_of(traced: Any) -> list[int]:
    """The code is fastest for this order, but takes any."""
    order = order_of(traced)
    long_axes = [axis for axis in order if axis < traced.ndim and str(traced.shape[axis]) != "1"]
    return [] if long_axes == sorted(long_axes) else order


def _convert(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_convert(item) for item in value]
    if isinstance(value, torch.dtype):
        part = dtypes.of_parts(value)
        return _core.ComplexType(part) if value.is_complex else part
    if isinstance(value, torch.device):
        return value.type
    if isinstance(value, torch.layout | torch.memory_format):
        return 0 if value is torch.strided else str(value)
    return value


def check_type(ours: Any, theirs: Any) -> None:
    """A disagreement with PyTorch's own inference must not become a wrong answer."""
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=False):
            check_type(*pair)
    elif isinstance(ours, _core.Tensor) and isinstance(theirs, torch.Tensor):
        dtype, shape = dtypes.of_tensor(ours), ours.shape
        sizes = zip(shape, theirs.shape, strict=False)
        if (
            dtype != theirs.dtype
            or len(shape) != theirs.ndim
            or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
        ):
            raise UnsupportedError(
                f"Afterglow infers {dtype} [{', '.join(map(str, shape))}], "
                f"but PyTorch {theirs.dtype} {list(theirs.shape)}"
            )


def _used_part(node: fx.Node, result: Any) -> Any:
    """With None for those of several results that nothing reads."""
    if not node.users or not all(map(fx_nodes.is_item, node.users)):
        return result
    used = {user.args[1] for user in node.users}
    return [x if {i, i - len(result)} & used else None for i, x in enumerate(result)]


class Operators:
    """They build one graph, and own what that borrows."""

    def __init__(self, symbols: Symbols, decomposer: Decomposer | None = None) -> None:
        self.importer = _core.Importer(dtypes.from_torch(torch.get_default_dtype()))
        self.symbols = symbols.forked()
        self.unifier = Unifier(self.symbols, self.importer, self.call)
        self._decomposer = decomposer or Decomposer(symbols.narrowing)
        self._decomposing: list[Any] = []
        self._where = ("", "")  # the layer and source line of the node at hand
        self._borrowed: list[torch.Tensor] = []

    def apply(self, node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
        """The result of a node, given those of others. Raises UnsupportedError."""
        for argument in node.all_input_nodes:  # first, as that may apply other nodes
            value_of(argument)
        with self.working_on(node):
            result = self._evaluate(node, value_of)
            self.unifier.hold_to_reads(node, result)
        return result

    def working_on(self, node: fx.Node) -> contextlib.AbstractContextManager[None]:
        self._where = (fx_nodes.layer_of(node), fx_nodes.source_of(node))
        return self._attempt()

    @contextlib.contextmanager
    def _attempt(self) -> Iterator[None]:
        """What fails leaves no conditions, checks or symbols."""
        mark, found = self.importer.mark(), dict(self.symbols.from_data)
        try:
            yield
        except UnsupportedError:
            self.importer.abandon_since(mark)
            self.symbols.from_data = found
            raise

    def call(self, name: str, /, **arguments: Any) -> Any:
        try:
            return self.importer.call(name, arguments, *self._where)
        except (InternalError, UnsupportedError):
            raise
        except Error as error:  # PyTorch can say best whether the call is really wrong
            raise _InvalidCallError(str(error).partition(": ")[2]) from None

    def input(
        self,
        declare: Callable[..., _core.Tensor],
        name: str,
        traced: torch.Tensor,
        shape: list[Any],
    ) -> _core.Tensor:
        """`declare` is a method of the importer. A complex tensor comes as pairs."""
        require_plain(traced)
        pairs = [2] if traced.is_complex() else []
        tensor = declare(name, dtypes.of_parts(traced.dtype), [*shape, *pairs])
        return self.call("aten::view_as_complex", self=tensor) if pairs else tensor

    def output(self, value: Any, traced: Any) -> _core.Tensor:
        """A real tensor that holds a tensor or a number."""
        if isinstance(value, _core.Tensor):
            return self.call("aten::view_as_real", self=value) if value.is_complex else value
        dtype = dtypes.from_torch(box_type(traced))
        boxed: _core.Tensor = self.call("aten::scalar_tensor", s=value, dtype=dtype)
        return boxed

    def constant(
        self, tensor: torch.Tensor, name: str, load: Callable[[], torch.Tensor] | None = None
    ) -> _core.Tensor:
        """With `load`, `tensor` only stands in for what that gives."""
        require_plain(tensor)
        if load:
            dtype = dtypes.from_torch(tensor.dtype)
            return self.importer.deferred_weight(dtype, list(tensor.shape), load, name)
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise UnsupportedError(f"{name} is of the subclass {type(tensor).__name__}")
        if tensor.is_complex():
            pairs = self.constant(as_real(tensor), name)
            joined: _core.Tensor = self.call("aten::view_as_complex", self=pairs)
            return joined
        self._borrowed.append(tensor)
        return self.importer.weight(tensor, name)

    def number(self, traced: Any) -> Any:
        self.unifier.require(self.symbols.domain_of(traced))
        if isinstance(traced, torch.SymBool) and self.symbols.determine(traced):
            return self.symbols.condition(traced.node.expr).indicator
        return self.symbols.number(traced)

    def _evaluate(self, node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
        op = node.target
        if fx_nodes.is_item(node):
            return value_of(node.all_input_nodes[0])[node.args[1]]
        if not isinstance(op, OpOverload):
            raise UnsupportedError("only ATen operators are compiled")
        try:
            with self._attempt():
                result = self._from_library(node, op, value_of)
        except UnsupportedError as error:
            # Decompositions lack the checks with which kernels refuse empty operands.
            is_invalid = isinstance(error, _InvalidCallError) and _has_empty_operand(node)
            result = self._with_sizes_unified(node, op, value_of)
            if result is NotImplemented and not is_invalid:
                result = self._from_decomposition(node, op, value_of)
            if result is NotImplemented:
                raise  # the first reason is the better one
        traced = node.meta.get("val")
        check_type(used := _used_part(node, result), traced)
        if fx_nodes.reads_data(node):  # the trace may have found its new sizes equal to others
            result = self.unifier.held_to_trace(used, traced)
        self.symbols.learn(traced, result)
        return result

    def _with_sizes_unified(
        self, node: fx.Node, op: OpOverload, value_of: Callable[[fx.Node], Any]
    ) -> Any:
        if (self.symbols.sources or self.symbols.from_data) and _core.is_defined(op._schema.name):
            for only_ones in (True, False):  # the first asks less of the sizes
                with contextlib.suppress(UnsupportedError), self._attempt():
                    unified = self.unifier.unified(node, value_of, only_ones)
                    return self._from_library(node, op, unified.__getitem__)
        return NotImplemented

    def _from_library(
        self, node: fx.Node, op: OpOverload, value_of: Callable[[fx.Node], Any]
    ) -> Any:
        given: Any = fx.node.map_arg((node.args, node.kwargs), value_of)
        arguments = {k: _convert(v) for k, v in fx_nodes.by_schema(op, *given).items()}
        arguments |= self.unifier.extra_arguments(node, arguments)
        name = op._schema.name
        if name in ("aten::as_strided", "aten::as_strided_scatter"):
            arguments |= self._storage_of(node, arguments["self"])
        if fx_nodes.has_tag(node, torch.Tag.nondeterministic_seeded) and not _core.is_defined(name):
            raise UnsupportedError("it is random")
        result = self.call(name, **arguments)
        for user in node.users:
            is_wanted = user.target is operator.getitem and user.meta.get("val") is not None
            if is_wanted and result[user.args[1]] is None:
                raise UnsupportedError(f"its result {user.args[1]} is not implemented")
        return result

    def _storage_of(self, node: fx.Node, whole: _core.Tensor) -> dict[str, Any]:
        """What the library needs in order to count in the memory of the node's first argument."""
        source = node.all_input_nodes[0]
        is_own = source.op == "call_function" and not fx_nodes.viewed_by(source)
        if fx_nodes.name_of(node) == "aten::as_strided" and not (is_own or self._decomposing):
            raise UnsupportedError("it depends on the storage of the caller's tensor")
        traced = source.meta["val"]
        if not is_dense(traced) or str(traced.storage_offset()) != "0":
            raise UnsupportedError("its input is only a part of a storage")
        return {"self": self.unifier.as_traced(whole, traced), "memory_order": memory_order(traced)}

    def _from_decomposition(
        self, node: fx.Node, op: OpOverload, value_of: Callable[[fx.Node], Any]
    ) -> Any:
        # A decomposition has the right values, but may give a view for a copy, or the reverse.
        keeps_aliasing = fx_nodes.is_composite(op) or op._schema.is_mutable
        is_view = not keeps_aliasing and fx_nodes.may_alias(op)
        if op in self._decomposing or (is_view and not self._decomposing):
            return NotImplemented
        if not (found := self._decomposer(node)):
            return NotImplemented
        self._decomposing.append(op)
        try:
            with contextlib.suppress(UnsupportedError), self._attempt():
                self.unifier.require(self.symbols.conditions(found[0].claims))
                result = self._run(found[0].module, [value_of(argument) for argument in found[1]])
                if is_view:
                    return _map_tensors(value_of(found[1][0]).view_or_copy, result)
                return result if keeps_aliasing else _map_tensors(_core.Tensor.copy, result)
            return NotImplemented
        finally:
            self._decomposing.pop()

    def _run(self, module: fx.GraphModule, inputs: list[Any]) -> Any:
        """A decomposition may have read any shape, so all are held to the traced ones."""
        values: dict[fx.Node, Any] = {}
        next_input = iter(inputs)

        def value_of(node: fx.Node) -> Any:
            return values[node] if node in values else self.number(node.meta["val"])

        for node in module.graph.nodes:
            if node.op == "output":
                return fx.node.map_arg(node.args[0], value_of)
            if node.op == "placeholder":
                values[node] = self.unifier.as_traced(next(next_input), node.meta.get("val"))
            elif node.op == "get_attr":
                values[node] = self.constant(getattr(module, str(node.target)), node.name)
            elif fx_nodes.reads_data(node) or not fx_nodes.is_number(node):
                values[node] = self._evaluate(node, value_of)
                if any(user.op != "output" for user in node.users):
                    values[node] = self.unifier.as_traced(values[node], node.meta.get("val"))
        raise AssertionError("a graph ends with its output")


def _map_tensors(function: Callable[[_core.Tensor], _core.Tensor], result: Any) -> Any:
    if isinstance(result, list | tuple):
        return [_map_tensors(function, item) for item in result]
    return function(result) if isinstance(result, _core.Tensor) else result
