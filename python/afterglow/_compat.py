"""Temporary changes to PyTorch's private names, for what it has no hooks for."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from afterglow._errors import InternalError

#: Held for as long as anything is wrapped, so that wrappers come off in the order they went on.
_PATCHING = threading.RLock()


@contextlib.contextmanager
def wrapped(owner: object, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """This thread's uses of a function, method or property go to `wrapper(original, ...)`."""
    with _PATCHING:
        if not hasattr(owner, name):
            raise InternalError(f"PyTorch {torch.__version__} has no {owner!r}.{name}")
        found, thread = getattr(owner, name), threading.get_ident()
        original = found if callable(found) else found.__get__

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return original(*args, **kwargs)
            return wrapper(original, *args, **kwargs)

        with replaced(owner, name, stand_in if callable(found) else property(stand_in)):
            yield


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """The name may be inherited, or for a module be a built-in one."""
    with _PATCHING:
        own = vars(owner)
        before = [own[name]] if name in own else []
        setattr(owner, name, value)
        try:
            yield
        finally:
            if before:
                setattr(owner, name, before[0])
            else:
                delattr(owner, name)
