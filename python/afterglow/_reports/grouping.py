"""Sorts kernels into a few groups for a summary: by a key, or by their modules."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")

#: Fewer siblings like `layer1` and `layer2` are different stages, and more are repeats.
_FEWEST_NAMED_REPEATS = 6
#: Shares of the whole, above and below which a module is or is not split into its submodules.
_ALWAYS_OPENED, _NEVER_OPENED = 0.5, 0.2
_ROOT = "(top level)"


@dataclass(frozen=True)
class Group(Generic[T]):
    name: str
    members: list[T]
    #: How many modules are folded into it.
    repeats: int = 1

    @property
    def label(self) -> str:
        return self.name + f" x{self.repeats}" * (self.repeats > 1)


def by_key(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def heaviest(groups: Iterable[Group[T]], weight: Callable[[T], float], most: int) -> list[Group[T]]:
    """In order of weight. If there are over `most`, the last stands for all the lightest."""
    ranked = sorted(groups, key=lambda group: -sum(map(weight, group.members)))
    if len(ranked) <= most:
        return ranked
    rest = ranked[most - 1 :]
    others = Group(f"({len(rest)} others)", [x for group in rest for x in group.members])
    return [*ranked[: most - 1], others]


@dataclass
class _Module(Generic[T]):
    """One module, or several that repeat."""

    name: str
    #: Those of the modules that it stands for.
    paths: set[str] = field(default_factory=set)
    #: The items that belong to no submodule.
    own: list[T] = field(default_factory=list)
    children: list[_Module[T]] = field(default_factory=list)

    def walk(self) -> Iterator[_Module[T]]:
        yield self
        for child in self.children:
            yield from child.walk()

    def items(self) -> list[T]:
        return [item for module in self.walk() for item in module.own]


class ModuleTree(Generic[T]):
    """Items under their modules, with repeated modules folded into one: `encoder.layer.*`."""

    def __init__(
        self, items: Iterable[T], path: Callable[[T], str], form: Callable[[T], Hashable]
    ) -> None:
        """Numbered layers without submodules repeat if their items have the same `form`."""
        self._form = form
        self._path = path
        self._root = self._build("", list(items), 0)

    def layers(self) -> list[Group[T]]:
        """Each module that has items of its own, with those."""
        return [self._own_group(module) for module in self._root.walk() if module.own]

    def cut(self, weight: Callable[[T], float], most: int) -> list[Group[T]]:
        """Shares the items among about `most` modules, by opening the heaviest ones first. There
        are none if no item is in a submodule."""
        total = sum(map(weight, self._root.items())) or 1.0
        groups: list[Group[T]] = []
        closed = [self._root] if self._root.children else []
        while closed:
            closed.sort(key=lambda module: sum(map(weight, module.items())))
            module = closed.pop()
            parts = len(module.children) + bool(module.own)
            fits = len(groups) + len(closed) + parts <= most
            share = sum(map(weight, module.items())) / total
            if parts == 1 or share > _ALWAYS_OPENED or (fits and share > _NEVER_OPENED):
                groups += [self._own_group(module)] if module.own else []
                closed += module.children
            else:
                groups.append(Group(module.name or _ROOT, module.items(), len(module.paths)))
        return groups

    def _parts(self, item: T) -> list[str]:
        return self._path(item).split(".") if self._path(item) else []

    def _own_group(self, module: _Module[T]) -> Group[T]:
        name = module.name + " (itself)" * bool(module.children) if module.name else _ROOT
        return Group(name, module.own, len(set(map(self._path, module.own))))

    def _build(self, name: str, items: list[T], depth: int) -> _Module[T]:
        module: _Module[T] = _Module(name, {".".join(self._parts(x)[:depth]) for x in items})
        children: dict[str, list[T]] = {}
        for item in items:
            parts = self._parts(item)
            (children.setdefault(parts[depth], []) if parts[depth:] else module.own).append(item)
        for pattern, names in self._repeats(children, depth + 1):
            inside = [item for child in names for item in children[child]]
            module.children.append(self._build(f"{name}.{pattern}".lstrip("."), inside, depth + 1))
        return module

    def _repeats(self, children: dict[str, list[T]], depth: int) -> Iterator[tuple[str, list[str]]]:
        """Each set of siblings that repeat, after the pattern of their names."""
        for family in by_key(children, lambda name: _stem(name) if _number(name) else (name,)):
            stem = _stem(family[0])
            if stem and len(family) < _FEWEST_NAMED_REPEATS:
                yield from ((name, [name]) for name in family)
                continue
            traits = {name: self._traits(children[name], depth) for name in family}
            sets: list[list[str]] = []
            for name in family:
                if alike := next((x for x in sets if _are_alike(traits[x[0]], traits[name])), None):
                    alike.append(name)
                else:
                    sets.append([name])
            for names in sets:
                numbers = "*" if len(sets) == 1 else _ranges([int(_number(x)) for x in names])
                yield (stem + numbers if len(names) > 1 else names[0]), names

    def _traits(self, items: list[T], depth: int) -> set[Hashable]:
        """The names of a module's layers, or if it has none what it computes."""
        layers: set[Hashable] = {
            tuple(part for part in self._parts(item)[depth:] if _stem(part))
            for item in items
            if self._parts(item)[depth:]
        }
        return layers or set(map(self._form, items))


def _stem(name: str) -> str:
    return re.sub(r"[0-9]+$", "", name)


def _number(name: str) -> str:
    return name.removeprefix(_stem(name))


def _are_alike(a: set[Hashable], b: set[Hashable]) -> bool:
    """A stack's first block often has a layer more than the others."""
    return 2 * len(a & b) >= len(a | b)


def _ranges(numbers: Sequence[int]) -> str:
    """Such as "{0,2-5}"."""
    present = set(numbers)
    firsts = sorted(n for n in present if n - 1 not in present)
    lasts = sorted(n for n in present if n + 1 not in present)
    runs = [str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True)]
    return "{" + ",".join(runs if len(runs) <= 4 else [*runs[:2], "...", runs[-1]]) + "}"
