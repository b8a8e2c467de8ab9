"""A callable that takes the place of a method on one object."""

from __future__ import annotations

import abc
import functools
import inspect
from typing import Any


class Replacement(abc.ABC):
    """To `inspect` it looks like the method, since libraries choose arguments by the signature."""

    def __init__(self, owner: object, name: str) -> None:
        self._owner, self.name = owner, name
        self._shadowed = vars(owner).get(name)
        self.original = getattr(owner, name)
        functools.update_wrapper(self, self.original, updated=())

    @abc.abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.original)

    def __getattr__(self, name: str) -> Any:
        if name not in ("__code__", "__func__", "__self__", "__defaults__", "__globals__"):
            raise AttributeError(name)
        return getattr(self.original, name)

    def install(self) -> None:
        vars(self._owner)[self.name] = self

    def remove(self) -> None:
        """Unless someone has replaced it in turn."""
        own = vars(self._owner)
        if own.get(self.name) is self:
            del own[self.name]
            own.update({} if self._shadowed is None else {self.name: self._shadowed})

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle of the owner has the plain method."""
        if self._shadowed is not None:
            return functools.partial, (self._shadowed,)
        return getattr, (self._owner, self.name)
