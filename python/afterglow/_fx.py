"""Hands the operators of an exported program to the compiler's operator library."""

from __future__ import annotations

import contextlib
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from afterglow import _core, _decompose, _dtypes
from afterglow._arguments import FixedLeaf, TensorLeaf, readable
from afterglow._errors import Blocker, InputError, UnsupportedError, list_blockers

aten = torch.ops.aten

_TORCH_FOLDER = str(Path(torch.__file__).parent) + "/"
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_SIZE_QUERIES: dict[Any, Callable[..., int]] = {
    aten.sym_size.int: lambda tensor, dim: tensor.shape[dim],
    aten.sym_numel.default: lambda tensor: torch.Size(tensor.shape).numel(),
}


class _Unknown:
    """Stands for a value that a blocker would have computed."""


def _layer(node: fx.Node) -> str:
    stack = list(node.meta.get("nn_module_stack", {}).values())
    return str(stack[-1][0]) if stack else ""


def _source(node: fx.Node) -> str:
    """The innermost line that is not PyTorch's own, if there is one."""
    frames = _FRAME.findall(node.stack_trace or "")
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    return "{}:{}".format(*frames[-1]) if frames else ""


def _convert(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_convert(item) for item in value]
    if isinstance(value, torch.dtype):
        return _dtypes.from_torch(value)
    if isinstance(value, torch.device):
        return value.type
    if isinstance(value, torch.layout | torch.memory_format):
        return 0 if value is torch.strided else str(value)
    return value


def _by_schema(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {
        formal.name: _convert(
            args[i] if i < len(args) else kwargs.get(formal.name, formal.default_value)
        )
        for i, formal in enumerate(op._schema.arguments)
    }


def _check_type(result: Any, traced: Any) -> None:
    """A disagreement with PyTorch's own inference must not become a wrong answer."""
    for ours, theirs in zip(pytree.tree_leaves(result), pytree.tree_leaves(traced), strict=False):
        if not isinstance(ours, _core.Tensor) or not isinstance(theirs, torch.Tensor):
            continue
        is_static = all(isinstance(size, int) for size in theirs.shape)
        dtype = _dtypes.to_torch(ours.dtype)
        if dtype != theirs.dtype or (is_static and ours.shape != list(theirs.shape)):
            raise UnsupportedError(
                f"Afterglow infers {dtype} {ours.shape}, "
                f"but PyTorch {theirs.dtype} {list(theirs.shape)}"
            )


class ProgramImport:
    """One attempt to import a program. It owns what the imported graph borrows."""

    def __init__(self, program: ExportedProgram, leaves: Sequence[TensorLeaf | FixedLeaf]) -> None:
        """Raises UnsupportedError with every blocker."""
        self._importer = _core.Importer(_dtypes.from_torch(torch.get_default_dtype()))
        self._weights: dict[int, tuple[torch.Tensor, torch.Tensor, _core.Tensor]] = {}
        self._blockers: list[Blocker] = []
        self._decomposing: list[OpOverload] = []
        self._where = ("", "")  # the layer and source line of the node at hand

        inputs = self._inputs(program, leaves)
        outputs = self._run(program.graph_module, list(inputs.values()))
        #: The model's flattened results: tensors, which the epilogue describes, and constants.
        self.results: list[Any] = []
        with self._collecting("the model's results"):
            self._take_outputs(program, inputs, outputs)
            if not self._blockers:
                tensors = [x for x in self.results if isinstance(x, _core.Tensor)]
                self.imported = self._importer.finish(tensors)
        if self._blockers:
            blockers = list(dict.fromkeys(self._blockers))
            raise UnsupportedError(f"cannot compile:{list_blockers(blockers)}", blockers)

    @contextlib.contextmanager
    def _collecting(self, what: str) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self._blockers.append(Blocker(what, str(error), *self._where))

    def _inputs(
        self, program: ExportedProgram, leaves: Sequence[TensorLeaf | FixedLeaf]
    ) -> dict[str, Any]:
        state = {**program.state_dict, **program.constants}
        next_leaf = iter(leaves)
        inputs: dict[str, Any] = {}
        for spec, node in zip(
            program.graph_signature.input_specs, program.graph.nodes, strict=False
        ):
            inputs[node.name] = _Unknown()
            with self._collecting(f"input {spec.target or node.name}"):
                if spec.kind == InputKind.USER_INPUT:
                    inputs[node.name] = self._user_input(next(next_leaf))
                elif node.users:
                    inputs[node.name] = self._weight(state.get(spec.target or ""), str(spec.target))
        return inputs

    def _user_input(self, leaf: TensorLeaf | FixedLeaf) -> Any:
        if isinstance(leaf, FixedLeaf):
            return leaf.value
        return self._importer.input(leaf.name, _dtypes.from_torch(leaf.dtype), list(leaf.shape))

    def _weight(self, value: Any, name: str) -> _core.Tensor:
        if id(value) not in self._weights:
            try:
                tensor = readable(name, value)
            except InputError as error:
                raise UnsupportedError(str(error).removeprefix(f"argument '{name}': ")) from None
            _dtypes.from_torch(tensor.dtype)
            self._weights[id(value)] = (value, tensor, self._importer.weight(tensor, name))
        return self._weights[id(value)][2]

    def _take_outputs(self, program: ExportedProgram, inputs: dict[str, Any], outputs: Any) -> None:
        self._where = ("", "")
        for spec, value in zip(program.graph_signature.output_specs, outputs, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                self.results.append(value)
            elif spec.kind != OutputKind.USER_INPUT_MUTATION:
                raise UnsupportedError(f"it writes to {spec.target or 'state outside the graph'}")
            elif not self._blockers:
                self._call(aten.copy_.default, (inputs[str(spec.target)], value), {})

    def _run(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        values: dict[fx.Node, Any] = {}
        next_input = iter(inputs)
        for node in module.graph.nodes:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "placeholder":
                values[node] = next(next_input)
            elif self._decomposing:  # the node that is being decomposed takes the blame
                values[node] = self._evaluate(module, node, args, kwargs)
            else:
                values[node] = self._evaluate_or_block(module, node, args, kwargs)
        raise AssertionError("a graph ends with its output")

    def _evaluate_or_block(
        self, module: fx.GraphModule, node: fx.Node, args: Any, kwargs: Any
    ) -> Any:
        self._where = (_layer(node), _source(node))
        target = node.target
        name = (
            target._schema.name
            if isinstance(target, OpOverload)
            else getattr(target, "__name__", str(target))
        )
        if not self._blockers or not pytree.tree_any(
            lambda x: isinstance(x, _Unknown), (args, kwargs)
        ):
            with self._collecting(name):
                return self._evaluate(module, node, args, kwargs)
        # Carrying on with stand-ins finds the other blockers too.
        return pytree.tree_map(self._stand_in, node.meta.get("val"))

    def _stand_in(self, traced: Any) -> Any:
        if isinstance(traced, torch.Tensor) and all(isinstance(n, int) for n in traced.shape):
            with contextlib.suppress(UnsupportedError):
                return self._importer.input(
                    "", _dtypes.from_torch(traced.dtype), list(traced.shape)
                )
        return _Unknown()

    def _evaluate(self, module: fx.GraphModule, node: fx.Node, args: Any, kwargs: Any) -> Any:
        target = node.target
        if isinstance(target, str):
            if node.op != "get_attr":
                raise UnsupportedError("only ATen operators are compiled")
            attribute = operator.attrgetter(target)(module)
            return (
                self._weight(attribute, target)
                if isinstance(attribute, torch.Tensor)
                else attribute
            )
        if target in _SIZE_QUERIES:
            return _SIZE_QUERIES[target](*args)
        if isinstance(target, OpOverload):
            result = self._call(target, args, kwargs)
            _check_type(result, node.meta.get("val"))
            return result
        result = self._call_python(target, args)
        if result is None and node.users and node.meta.get("val") is not None:
            raise UnsupportedError("this result of the operator is not implemented")
        return result

    def _call_python(self, function: Any, args: Any) -> Any:
        name = getattr(function, "__name__", "")
        if name == "wrap_with_set_grad_enabled":
            return self._run(args[1], args[2:])
        if name == "wrap_with_autocast" and not (args[0] == "cpu" and args[2]):
            return self._run(args[4], args[5:])
        if function is operator.getitem and isinstance(args[0], list | tuple):
            return function(*args)
        if all(isinstance(arg, int | float) for arg in args):  # arithmetic on sizes
            return function(*args)
        raise UnsupportedError("only ATen operators are compiled")

    def _call(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            if "quantize" in op._schema.name:
                raise UnsupportedError("quantized tensors are compiled only by torch_glow")
            return self._importer.call(op._schema.name, _by_schema(op, args, kwargs), *self._where)
        except UnsupportedError:
            if op not in self._decomposing and (found := _decompose.decompose(op, args, kwargs)):
                self._decomposing.append(op)
                try:
                    with contextlib.suppress(
                        UnsupportedError
                    ):  # the first reason is the better one
                        return self._with_aliasing_of(op, args, self._run(*found))
                finally:
                    self._decomposing.pop()
            raise

    def _with_aliasing_of(self, op: OpOverload, args: tuple[Any, ...], result: Any) -> Any:
        """A decomposition has the right values, but may give a view for a copy, or the reverse."""
        if _decompose.is_composite(op) or op._schema.is_mutable:
            return result
        if any(returned.alias_info for returned in op._schema.returns):
            return pytree.tree_map_only(_core.Tensor, args[0].view_or_copy, result)
        return pytree.tree_map_only(
            _core.Tensor, lambda t: self._call(aten.clone.default, (t,), {}), result
        )
