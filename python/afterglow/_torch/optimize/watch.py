"""Notices when a module is no longer what was compiled."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Iterator
from typing import Any

import numpy
import torch

from afterglow import _core
from afterglow._runtime.binding import is_same
from afterglow._torch._compat import core
from afterglow._torch._compat.core import pytree
from afterglow._torch.capture.assignments import MODULE_ATTRIBUTES
from afterglow._torch.optimize.layouts import CONSTANT_TYPES
from afterglow._torch.optimize.replacement import Replacement
from afterglow._torch.weights.snapshot import Snapshot
from afterglow._torch.weights.uncounted import report_uses_of_data

_TABLES = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
#: Their hooks compute weights or collect outputs, so that they are part of the model.
_TRACEABLE_HOOKS = ("torch.nn.utils.", "transformers.")
#: Their private containers are caches, such as that of prompts' lengths.
_CACHING_LIBRARIES = ("sentence_transformers.", "transformers.")
#: Enough for a config's sub-config's dict.
_MOST_NESTING = 4
#: Each misses the caches. Uses of `.data` are noticed, so these are only for writes through NumPy.
_SAMPLES = 8
#: A larger array counts only by identity.
_MOST_COMPARED_BYTES = 32 << 10


class Watch:
    """Of the tensors, submodules, hooks, attributes and configs of a module and all below it."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._survey = _Survey(module)
        self._snapshot = Snapshot(self._survey.tensors, _SAMPLES)
        report_uses_of_data(self, self._survey.tensors)

    @property
    def is_training(self) -> bool:
        return self._survey.is_training

    @property
    def hooked(self) -> str | None:
        """The name of a submodule with a hook, which compiled code would not call."""
        return self._survey.hooked

    @property
    def is_root_hooked(self) -> bool:
        """Such hooks run around `forward`, whether that is compiled or not."""
        return any(_has_own_hook(vars(self._module)[key]) for key in _HOOKS)

    def needs_gradients(self) -> bool:
        return any(tensor.requires_grad for tensor in self._survey.tensors)

    def holds(self) -> bool:
        """The quick test. It may fail for a change that `renew` finds to be harmless."""
        survey = self._survey
        return (
            not survey.contents.changed()
            and all(_copy_of(value) == old for value, old in survey.copies)
            and self._snapshot.matches(survey.tensors)
        )

    def renew(self) -> bool:
        """Whether the module still computes the same, apart from training mode and hooks."""
        old, new = self._survey.facts, _Survey(self._module)
        if len(old) != len(new.facts) or not all(map(_is_same, old, new.facts)):
            return False
        if [x for _, x in self._survey.copies] != [x for _, x in new.copies]:
            return False
        self._survey = new
        return self._snapshot.matches(new.tensors)


def _is_same(a: object, b: object) -> bool:
    return a is b or (isinstance(a, CONSTANT_TYPES) and is_same(a, b))


class _Survey:
    def __init__(self, root: torch.nn.Module) -> None:
        #: All that the module's results may depend on, with the containers flattened.
        self.facts: list[Any] = []
        #: Of values that change in place and that `Contents` cannot read.
        self.copies: list[tuple[Any, object]] = []
        self.is_training = False
        self.hooked: str | None = None
        self._containers: dict[int, Any] = {}
        for name, module in root.named_modules():
            self._add_module(name, module)
        for hooks in core.GLOBAL_FORWARD_HOOKS:
            self._containers[id(hooks)] = hooks
            self.hooked = "any module" if hooks and root._modules else self.hooked
        self.tensors = list({id(x): x for x in self.facts if isinstance(x, torch.Tensor)}.values())
        containers = list(self._containers.values())
        self._held = [list(x.items() if isinstance(x, dict) else x) for x in containers]
        self.contents = _core.Contents(containers)

    def _add_module(self, name: str, module: torch.nn.Module) -> None:
        own = self._containers[id(vars(module))] = vars(module)
        self.is_training |= bool(getattr(module, "training", False))
        self.facts.append(type(module))
        if isinstance(module, torch.jit.ScriptModule):  # whose tables are no dicts
            self.facts += [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        for key, value in sorted(own.items()):
            if key in _HOOKS and name:  # the root's own hooks run around its `forward`
                self._containers[id(value)] = value
                if _has_own_hook(value):
                    self.hooked = f"'{name}'"
            elif key in _TABLES or not _is_bookkeeping(module, key, value):
                self._add(key, value, _MOST_NESTING)

    def _add(self, key: object, value: Any, depth: int) -> None:
        items = vars(value) if _is_settings(value) else value
        if depth == 0 or not isinstance(items, dict | list | tuple):
            self.facts += [key, value]
            if (copy := _copy_of(value)) is not None:
                self.copies.append((value, copy))
        elif id(items) in self._containers:  # such as the config that all layers share
            self.facts.append(key)
        else:
            self.facts += [key, type(value), len(items)]
            if not isinstance(items, tuple):
                self._containers[id(items)] = items
            for inner, item in _items_of(items):
                self._add(inner, item, depth - 1)


def _items_of(container: Any) -> Iterator[tuple[object, Any]]:
    return iter(container.items() if isinstance(container, dict) else enumerate(container))


def _is_bookkeeping(module: torch.nn.Module, key: str, value: object) -> bool:
    if key in MODULE_ATTRIBUTES or isinstance(value, Replacement):
        return True
    is_private_container = key.startswith("_") and isinstance(value, dict | list | set)
    return is_private_container and type(module).__module__.startswith(_CACHING_LIBRARIES)


def _copy_of(value: object) -> object:
    if isinstance(value, numpy.ndarray) and value.nbytes <= _MOST_COMPARED_BYTES:
        return value.shape, value.tobytes()
    return frozenset(value) if isinstance(value, set) else None


def _is_settings(value: object) -> bool:
    """Other objects, such as tokenizers, change as they are used, and count only by identity."""
    if isinstance(value, (*CONSTANT_TYPES, torch.Tensor, dict, list, tuple, types.ModuleType)):
        return False
    if callable(value) or not hasattr(value, "__dict__"):
        return False
    if dataclasses.is_dataclass(value) or type(value).__name__.endswith(("Config", "Namespace")):
        return True
    data = (*CONSTANT_TYPES, torch.Tensor, numpy.ndarray, set)
    return all(isinstance(x, data) for x in pytree.tree_leaves(vars(value)))


def _has_own_hook(hooks: dict[int, object]) -> bool:
    origins = (str(getattr(hook, "__module__", "")) for hook in hooks.values())
    return not all(origin.startswith(_TRACEABLE_HOOKS) for origin in origins)
