"""Checks the arguments of a call against those that the model was compiled for."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram

from afterglow._errors import InputError
from afterglow._runtime.binding import Binding, Defaults, FixedLeaf, describe, is_same, mismatch
from afterglow._torch._compat.core import pytree
from afterglow._torch.capture.export import parameters_of
from afterglow._torch.tensors import readable, refuse_tracers
from afterglow._torch.transformers.arguments import configured_defaults


@dataclass(frozen=True)
class TensorLeaf:
    name: str
    dtype: torch.dtype
    #: None if it varies.
    shape: torch.Size | None

    def check(self, value: Any) -> torch.Tensor:
        if (  # the usual case, in as few steps as possible
            type(value) is torch.Tensor
            and value.dtype is self.dtype
            and value.layout is torch.strided
            and value.is_cpu
            and not value.is_nested
            and value.shape == self.shape
            and not value.is_neg()
        ):
            return value
        tensor = readable(self.name, value)
        if tensor.dtype is not self.dtype:
            mismatch(self.name, f"dtype {self.dtype}", tensor.dtype)
        if self.shape is not None and tensor.shape != self.shape:
            mismatch(self.name, f"shape {tuple(self.shape)}", tuple(tensor.shape))
        return tensor


@dataclass(frozen=True)
class IntegerLeaf:
    """One that `dynamic_shapes` lets vary."""

    name: str

    def check(self, value: object) -> object:
        if type(value) is not int:
            mismatch(self.name, "an integer", describe(value))
        return value


def _names(model: object, count: int) -> list[str]:
    """What the model calls its first `count` positional arguments."""
    names, rest = [], "args"
    if isinstance(model, ExportedProgram):
        signature = model.module_call_graph[0].signature
        names = list((signature and signature.forward_arg_names) or [])
    elif callable(model):
        parameters = parameters_of(model) or []
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), rest)
    return (names + [f"{rest}[{i}]" for i in range(count)])[:count]


def defaults_of(model: object, example: Mapping[str, Any], order: Sequence[str]) -> Defaults:
    """An argument for which the example has another value than the default must be passed."""
    parameters = (parameters_of(model) if callable(model) else None) or []
    values = {
        p.name: [p.default]
        for p in parameters
        if p.default is not p.empty and not isinstance(p.default, torch.Tensor)
    }
    for name, same in configured_defaults(model).items():
        if values.get(name, [None]) == [None]:
            values[name] = [*dict.fromkeys([*values.get(name, ()), *same])]
    for name in values.keys() & example.keys():
        others = [x for x in values[name] if not is_same(x, example[name])]
        if len(others) < len(values.pop(name)):
            values[name] = [example[name], *others]
    positions = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return Defaults(values, positions[len(order) :])


def with_plain_mappings(value: Any) -> Any:
    """Mappings that export does not know, such as a tokenizer's, become dicts."""

    def plain(leaf: Any) -> Any:
        return with_plain_mappings(dict(leaf)) if isinstance(leaf, Mapping) else leaf

    has_any = any(isinstance(leaf, Mapping) for leaf in pytree.tree_leaves(value))
    return pytree.tree_map(plain, value) if has_any else value


def _flatten_like(spec: pytree.TreeSpec, value: object, name: str) -> list[Any]:
    try:
        with contextlib.suppress(ValueError):
            return spec.flatten_up_to(value)
        return spec.flatten_up_to(with_plain_mappings(value))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"argument '{name}': its structure is not the example's: {error}"
        ) from None


class Parameters:
    """The arguments of the example. A call may pass each by position or by name."""

    def __init__(self, model: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._positional = _names(model, len(args))
        # Positions that the example passed by name.
        self.order = _names(model, len(args) + len(kwargs))
        self.specs: dict[str, pytree.TreeSpec] = {}
        self.leaves: list[TensorLeaf | IntegerLeaf | FixedLeaf] = []
        example = {**dict(zip(self._positional, args, strict=True)), **kwargs}
        self.defaults = defaults_of(model, example, self.order)
        for name, argument in example.items():
            paths, self.specs[name] = pytree.tree_flatten_with_path(argument)
            for path, leaf in paths:
                self._add_leaf(name + pytree.keystr(path), leaf)
        self._bind = self._binding()
        self._check_sizes: Callable[[list[Any]], None] | None = None

    def _binding(self) -> Binding:
        splitters = {
            name: None if spec.is_leaf() else functools.partial(_flatten_like, spec)
            for name, spec in self.specs.items()
        }
        return Binding(splitters, self.order, [leaf.check for leaf in self.leaves], self.defaults)

    def _add_leaf(self, name: str, value: object) -> None:
        if isinstance(value, torch.Tensor):
            self.leaves.append(TensorLeaf(name, readable(name, value).dtype, value.shape))
        else:
            self.leaves.append(FixedLeaf(name, value))

    def varying(
        self, positions: Sequence[int], check_sizes: Callable[[list[Any]], None] | None
    ) -> Parameters:
        """One that leaves the sizes of these leaves to `check_sizes`, which gets all leaves, or
        else to the compiled code."""
        result = copy.copy(self)
        result.leaves = list(self.leaves)
        for position in positions:
            leaf = self.leaves[position]
            result.leaves[position] = (
                TensorLeaf(leaf.name, leaf.dtype, None)
                if isinstance(leaf, TensorLeaf)
                else IntegerLeaf(leaf.name)
            )
        result._bind = result._binding()
        result._check_sizes = check_sizes
        return result

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The checked leaves of a call's arguments, in the example's order."""
        leaves = self._bind(args, kwargs)
        if self._check_sizes:
            self._check_sizes(leaves)
        return leaves

    def for_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        refuse_tracers()
        return self.flatten(args, kwargs)

    def unflatten(self, leaves: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Arguments that are passed the way the example's were."""
        rest = iter(leaves)
        kwargs = {
            name: pytree.tree_unflatten([next(rest) for _ in range(spec.num_leaves)], spec)
            for name, spec in self.specs.items()
        }
        return [kwargs.pop(name) for name in self._positional], kwargs
