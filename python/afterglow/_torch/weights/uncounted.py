"""Reports writes to weights that PyTorch's version counters miss. See src/base/fingerprint.h."""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from afterglow import _core
from afterglow._torch._compat import core
from afterglow._torch._compat.core import OpOverload

#: Where PyTorch's generated kernels count an operator's writes.
_COUNTING_KEY = "ADInplaceOrView"
#: By their ids, since `swap_tensors` refuses a tensor that has a weak reference.
_watched: collections.Counter[int] = collections.Counter()


@functools.cache
def report_uncounted_writes() -> torch.library.Library:
    """From now on, in the whole process. The cache keeps the library, and so its kernels, alive."""
    library = torch.library.Library("aten", "IMPL")
    for op in _uncounted_operators():
        kernel = core.disable_dynamo(functools.partial(_run_and_report, op))
        library.impl(op, kernel, _COUNTING_KEY, with_keyset=True)
    # Many optimizers outside PyTorch write through `.data`, which has a counter of its own.
    register_optimizer_step_post_hook(_report_step)
    return library


def report_uses_of_data(owner: object, tensors: Iterable[torch.Tensor]) -> None:
    """While `owner` lives and holds them. A write through a parameter's `.data`, as in
    `weight.data[token] = vector`, moves no counter, and a sample may miss it."""
    _wrap_data()
    ids = collections.Counter(map(id, tensors))
    _watched.update(ids)
    weakref.finalize(owner, _forget, ids)


def _forget(ids: collections.Counter[int]) -> None:
    for key in ids:
        _watched[key] -= 1
        if not _watched[key]:
            del _watched[key]


@functools.cache
def _wrap_data() -> None:
    plain: Any = torch.Tensor.data

    def data(parameter: torch.Tensor) -> Any:
        if id(parameter) in _watched:
            _core.note_uncounted_write()
        return plain.__get__(parameter)

    torch.nn.Parameter.data = property(data, plain.__set__)  # type: ignore[assignment]


def _uncounted_operators() -> Iterator[OpOverload]:
    """No counting kernel is generated for an operator that writes to lists of tensors. Those for
    `foreach` leave each tensor to an ordinary operator, but the fused ones have CPU kernels."""
    for name in core.get_registrations_for_dispatch_key("CPU"):
        packet, _, overload = name.partition(".")
        if not name.startswith("aten::") or core.has_kernel_for_dispatch_key(name, _COUNTING_KEY):
            continue
        schema = core.get_schema(packet, overload)
        if any(x.is_write and isinstance(x.type, torch.ListType) for x in schema.arguments):
            yield getattr(
                getattr(torch.ops.aten, packet.removeprefix("aten::")), overload or "default"
            )


def _run_and_report(
    op: OpOverload, keys: torch.DispatchKeySet, /, *args: Any, **kwargs: Any
) -> Any:
    try:
        return op.redispatch(keys & core.AFTER_COUNTING_WRITES, *args, **kwargs)
    finally:
        _core.note_uncounted_write()


def _report_step(*_: object) -> None:
    if not torch.compiler.is_compiling():
        _core.note_uncounted_write()
