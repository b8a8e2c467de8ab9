"""Gives a model that was built on the meta device its weights, one at a time."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from afterglow._errors import Error
from afterglow._runtime.files import PathLike
from afterglow._torch.ir.aliases import Aliases
from afterglow._torch.ir.program import FxProgram
from afterglow._torch.transformers import checkpoints
from afterglow._torch.weights.safetensors import Checkpoint

#: Raises KeyError, or returns None, for a name that it does not know.
Loader = Callable[[str], Any]
Weights = PathLike | Loader | Mapping[str, torch.Tensor]

_FLOAT8_ADVICE = "pass weights= a function that widens each weight and applies its scales"


@dataclass
class _Missing:
    """A meta tensor, with all its names if it is tied."""

    original: torch.Tensor
    names: list[str] = field(default_factory=list)
    places: list[tuple[dict[str, Any], str]] = field(default_factory=list)

    @functools.cached_property
    def stand_in(self) -> torch.Tensor:
        """Nothing touches its memory, so that takes no room."""
        blank = torch.empty_like(self.original, device="cpu")
        is_parameter = isinstance(self.original, torch.nn.Parameter)
        return torch.nn.Parameter(blank, requires_grad=False) if is_parameter else blank


def _find_missing(model: object) -> list[_Missing]:
    tables: list[tuple[str, Any]] = []
    if isinstance(model, ExportedProgram):
        tables = [("", model.state_dict), ("", model.constants)]
    elif isinstance(model, torch.nn.Module):
        for path, module in model.named_modules(remove_duplicate=False):
            own = (module._parameters, module._buffers, vars(module))
            tables += [(f"{path}." if path else "", table) for table in own]
    found: dict[int, _Missing] = {}
    for prefix, table in tables:
        for key, value in table.items():
            if isinstance(value, torch.Tensor) and value.is_meta:
                missing = found.setdefault(id(value), _Missing(value))
                missing.names.append(prefix + key)
                missing.places.append((table, key))
    return list(found.values())


def _from_mapping(
    model: torch.nn.Module, missing: list[_Missing], stored: Mapping[str, torch.Tensor]
) -> Loader:
    own = {name for tensor in missing for name in tensor.names} | model.state_dict().keys()
    scale = next((key for key in stored if "scale" in key and key not in own), None)

    def read(key: str) -> torch.Tensor:
        tensor = stored[key]
        if scale and _is_float8(tensor):
            raise Error(
                f"weight '{key}' is {tensor.dtype}, and the model has no place for scales such as "
                f"'{scale}': {_FLOAT8_ADVICE}"
            )
        return tensor

    if not (found := checkpoints.find_pretrained(model)):
        return read
    prefix, pretrained = found
    recipes = checkpoints.computed(pretrained)
    # Where transformers has saved it, even a tensor of the right name may need converting.
    is_by_transformers = isinstance(stored, Checkpoint) and (stored.folder / "config.json").exists()
    is_complete = all(
        any(name in stored or name.removeprefix(prefix) in recipes for name in tensor.names)
        for tensor in missing
    )
    if is_by_transformers or not is_complete:
        recipes |= checkpoints.converted(pretrained, stored, read)
    else:
        recipes = {name: make for name, make in recipes.items() if name not in stored}

    def load(name: str) -> Any:
        make = recipes.get(name.removeprefix(prefix)) if name.startswith(prefix) else None
        return read(name) if make is None or (prefix and name in stored) else make()

    return load


def _from_function(function: Loader, missing: list[_Missing]) -> Loader:
    narrow = {name for tensor in missing if _is_float8(tensor.original) for name in tensor.names}

    def load(name: str) -> Any:
        value = function(name)
        if _is_float8(value) and name not in narrow:
            raise Error(
                f"weight '{name}' is {value.dtype}, which usually has scales: {_FLOAT8_ADVICE}"
            )
        return value

    return load


def _is_float8(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.itemsize == 1


class DeferredWeights:
    def __init__(self, model: object, weights: Weights | None) -> None:
        self._missing = _find_missing(model)
        self._state: dict[int, torch.Tensor] = {}
        if weights is None:
            if self._missing:
                raise Error(
                    f"weight '{self._missing[0].names[0]}' is on the meta device and has no "
                    "values: pass weights= with a safetensors file, or a function from a name to "
                    "a tensor"
                )
            return
        if not self._missing or isinstance(model, ExportedProgram | torch.jit.ScriptModule):
            raise ValueError("weights= is for an nn.Module that was built on the meta device")
        assert isinstance(model, torch.nn.Module)
        if isinstance(weights, str | os.PathLike):
            self._loader = _from_mapping(model, self._missing, Checkpoint(Path(weights)))
        elif isinstance(weights, Mapping):
            self._loader = _from_mapping(model, self._missing, weights)
        elif callable(weights):
            self._loader = _from_function(weights, self._missing)
        else:
            raise TypeError(f"weights must be a path or a function, not {type(weights).__name__}")

    def __bool__(self) -> bool:
        return bool(self._missing)

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        """Meanwhile the model is on the CPU, so that it is captured as it would be there."""
        try:
            for missing in self._missing:
                for table, key in missing.places:
                    table[key] = missing.stand_in
            yield
        finally:
            for missing in self._missing:
                for table, key in missing.places:
                    table[key] = missing.original

    def attach(self, program: FxProgram) -> FxProgram:
        if not self._missing:
            return program
        by_address = {m.stand_in.data_ptr(): m for m in self._missing if m.original.numel()}
        for name, value in program.attributes.items():
            if isinstance(value, torch.Tensor) and (missing := by_address.get(value.data_ptr())):
                program.loaders[name] = functools.partial(self._load, missing)
        for node in Aliases(program).state:
            name = str(node.target)
            if load := program.loaders.pop(name, None):
                address = program.attributes[name].data_ptr()
                if address not in self._state:  # which all of the model's programs share
                    self._state[address] = load().clone()
                program.attributes[name] = self._state[address]
        return program

    def _load(self, missing: _Missing) -> torch.Tensor:
        for name in missing.names:
            with contextlib.suppress(KeyError):
                if (value := self._loader(name)) is not None:
                    return _fitted(name, torch.as_tensor(value, device="cpu"), missing.original)
        raise Error(f"weight '{missing.names[0]}' is missing from the given weights")


def _fitted(name: str, tensor: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Floats are converted, as `load_state_dict` would."""
    if tensor.shape != wanted.shape or tensor.is_floating_point() != wanted.is_floating_point():
        raise Error(
            f"weight '{name}': expected {wanted.dtype} {list(wanted.shape)}, "
            f"got {tensor.dtype} {list(tensor.shape)}"
        )
    return tensor.detach().to(wanted.dtype).resolve_neg()
