"""Hands one node at a time to the compiler's operator library."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from afterglow import _core
from afterglow._errors import Error, InternalError, UnsupportedError
from afterglow._torch.ir import dtypes, fx_nodes
from afterglow._torch.ir.sizes import memory_order, shape_of
from afterglow._torch.ir.symbols import Symbols
from afterglow._torch.lower.decompose import Decomposer
from afterglow._torch.lower.unifying import Unifier

#: What decompositions call some operators that the library has under another name.
_LIBRARY_NAMES = {
    "prims::convert_element_type": "aten::_to_copy",
}


class _InvalidCallError(UnsupportedError):
    """The library takes the call for one that eager refuses."""


def _has_empty_operand(node: fx.Node) -> bool:
    return any(0 in shape_of(x) for x in fx_nodes.tensors_in(fx_nodes.traced(node.all_input_nodes)))


def require_plain(traced: torch.Tensor) -> None:
    """Raises UnsupportedError unless the tensor's elements lie in memory as compiled code needs."""
    dtypes.from_torch(traced.dtype)
    if traced.layout is not torch.strided or traced.is_nested:
        raise UnsupportedError("only strided tensors are supported")
    if not traced.is_cpu and traced.device.type != "cpu":
        raise UnsupportedError(f"device {traced.device} is not the CPU")
    if traced.is_neg():
        raise UnsupportedError("a tensor is lazily negated")


def _convert(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_convert(item) for item in value]
    if isinstance(value, torch.dtype):
        return dtypes.from_torch(value)
    if isinstance(value, torch.device):
        return value.type
    if isinstance(value, torch.layout | torch.memory_format):
        return 0 if value is torch.strided else str(value)
    return value


def _check_type(ours: Any, theirs: Any) -> None:
    """A disagreement with PyTorch's own inference must not become a wrong answer."""
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=False):
            _check_type(*pair)
    elif isinstance(ours, _core.Tensor) and isinstance(theirs, torch.Tensor):
        dtype, shape = dtypes.to_torch(ours.dtype), ours.shape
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
    def __init__(self, importer: _core.Importer, symbols: Symbols, decomposer: Decomposer) -> None:
        self._importer = importer
        self._symbols = symbols
        self.unifier = Unifier(symbols, importer, self.call)
        self._decomposer = decomposer
        self._decomposing: list[Any] = []
        self._where = ("", "")  # the layer and source line of the node at hand
        self._borrowed: list[torch.Tensor] = []

    def apply(self, node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
        """The result of a node, given those of others. Raises UnsupportedError."""
        for argument in node.all_input_nodes:  # first, as that may apply other nodes
            value_of(argument)
        self._where = (fx_nodes.layer_of(node), fx_nodes.source_of(node))
        with self._attempt():
            result = self._evaluate(node, value_of)
            self.unifier.hold_to_reads(node, result)
        return result

    @contextlib.contextmanager
    def _attempt(self) -> Iterator[None]:
        """What fails leaves no conditions on the sizes."""
        count = self._importer.condition_count
        try:
            yield
        except UnsupportedError:
            self._importer.remove_conditions_from(count)
            raise

    def call(self, name: str, /, **arguments: Any) -> Any:
        try:
            return self._importer.call(name, arguments, *self._where)
        except (InternalError, UnsupportedError):
            raise
        except Error as error:  # PyTorch can say best whether the call is really wrong
            raise _InvalidCallError(str(error).partition(": ")[2]) from None

    def permute(self, tensor: _core.Tensor, order: list[int]) -> _core.Tensor:
        return (
            tensor
            if order == sorted(order)
            else self.call("aten::permute", self=tensor, dims=order)
        )

    def constant(
        self, tensor: torch.Tensor, name: str, load: Callable[[], torch.Tensor] | None = None
    ) -> _core.Tensor:
        """With `load`, `tensor` only stands in for what that gives."""
        require_plain(tensor)
        if load:
            dtype = dtypes.from_torch(tensor.dtype)
            return self._importer.deferred_weight(dtype, list(tensor.shape), load)
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise UnsupportedError(f"{name} is of the subclass {type(tensor).__name__}")
        self._borrowed.append(tensor)
        return self._importer.weight(tensor, name)

    def number(self, traced: Any) -> Any:
        self.unifier.require(self._symbols.domain_of(traced))
        return self._symbols.number(traced)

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
        _check_type(_used_part(node, result), node.meta.get("val"))
        return result

    def _with_sizes_unified(
        self, node: fx.Node, op: OpOverload, value_of: Callable[[fx.Node], Any]
    ) -> Any:
        if self._symbols.sources and _core.is_defined(op._schema.name):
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
        if "quantize" in name and op.namespace == "aten":
            raise UnsupportedError("quantized tensors are compiled only by torch_glow")
        if name == "aten::as_strided":
            source = node.all_input_nodes[0]
            if not self._decomposing and (
                source.op != "call_function" or fx_nodes.viewed_by(source)
            ):
                raise UnsupportedError("it depends on the storage of the caller's tensor")
            return self._strided_view(node, arguments["self"], arguments)
        if name == "aten::as_strided_scatter":
            whole = arguments["self"].copy()
            self.call(
                "aten::copy_", self=self._strided_view(node, whole, arguments), src=arguments["src"]
            )
            return whole
        if fx_nodes.has_tag(node, torch.Tag.nondeterministic_seeded) and not _core.is_defined(name):
            raise UnsupportedError("it is random")
        result = self.call(_LIBRARY_NAMES.get(name, name), **arguments)
        for user in node.users:
            is_wanted = user.target is operator.getitem and user.meta.get("val") is not None
            if is_wanted and result[user.args[1]] is None:
                raise UnsupportedError(f"its result {user.args[1]} is not implemented")
        return result

    def _strided_view(self, node: fx.Node, whole: _core.Tensor, arguments: dict[str, Any]) -> Any:
        traced = node.all_input_nodes[0].meta["val"]
        if not _is_dense(traced) or str(traced.storage_offset()) != "0":
            raise UnsupportedError("its input is only a part of a storage")
        ordered = self.permute(self.unifier.as_traced(whole, traced), memory_order(traced))
        return self.call(
            "afterglow::strided_view",
            self=self.call("aten::view", self=ordered, size=[-1]),
            size=arguments["size"],
            stride=arguments["stride"],
            storage_offset=arguments["storage_offset"] or 0,
        )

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
                self.unifier.require(self._symbols.conditions(found[0].claims))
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
            elif not fx_nodes.is_number(node):
                values[node] = self._evaluate(node, value_of)
                if any(user.op != "output" for user in node.users):
                    values[node] = self.unifier.as_traced(values[node], node.meta.get("val"))
        raise AssertionError("a graph ends with its output")


def _is_dense(traced: torch.Tensor) -> bool:
    from torch._prims_common import is_non_overlapping_and_dense_or_false

    return bool(is_non_overlapping_and_dense_or_false(traced))


def _map_tensors(function: Callable[[_core.Tensor], _core.Tensor], result: Any) -> Any:
    if isinstance(result, list | tuple):
        return [_map_tensors(function, item) for item in result]
    return function(result) if isinstance(result, _core.Tensor) else result
