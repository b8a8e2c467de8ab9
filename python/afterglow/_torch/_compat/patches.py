"""Temporary changes to PyTorch, for what it has no hooks for."""

from __future__ import annotations

import builtins
import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from afterglow._errors import InternalError

_LOUD_LOGGERS = (
    "torch._guards",
    "torch._subclasses.fake_tensor",
    "torch.export._trace",
    "torch.fx.experimental.recording",
    "torch.fx.experimental.symbolic_shapes",
)


class _Patch:
    """Stands in for a function, a method or a property while any thread wraps it."""

    def __init__(self, owner: object, name: str) -> None:
        # A module's code finds the built-in names too.
        found = getattr(owner, name, None) or getattr(builtins, name, None)
        if found is None:
            raise InternalError(f"PyTorch {torch.__version__} has no {owner!r}.{name}")
        self._owner, self._name, self._own = owner, name, vars(owner).get(name)
        #: By thread, from the outermost.
        self.wrappers: dict[int, list[Callable[..., Any]]] = {}
        original = found if callable(found) else found.__get__

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():  # it reads the branches of torch.cond
                return original(*args, **kwargs)
            if wrappers := self.wrappers.get(threading.get_ident()):
                return wrappers[-1](original, *args, **kwargs)
            return original(*args, **kwargs)

        setter = getattr(found, "__set__", None)
        setattr(owner, name, stand_in if callable(found) else property(stand_in, setter))

    def undo(self) -> None:
        if self._own is None:
            delattr(self._owner, self._name)
        else:
            setattr(self._owner, self._name, self._own)


_patches: dict[tuple[int, str], _Patch] = {}
# Held only briefly, since PyTorch takes locks of its own while something is wrapped.
_lock = threading.Lock()


@contextlib.contextmanager
def wrapped(owner: object, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """This thread's uses of a function, method or property go to `wrapper(original, ...)`."""
    key, thread = (id(owner), name), threading.get_ident()
    with _lock:
        patch = _patches[key] = _patches.get(key) or _Patch(owner, name)
        patch.wrappers.setdefault(thread, []).append(wrapper)
    try:
        yield
    finally:
        with _lock:
            patch.wrappers[thread].pop()
            if not any(patch.wrappers.values()):
                _patches.pop(key).undo()


@contextlib.contextmanager
def errors_unlogged() -> Iterator[None]:
    """Tracing logs each exception that passes through it, even one that this thread will handle."""
    thread = threading.get_ident()

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.thread != thread or record.levelno < logging.ERROR

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, _LOUD_LOGGERS):
            logger.addFilter(is_wanted)
            stack.callback(logger.removeFilter, is_wanted)
        yield
