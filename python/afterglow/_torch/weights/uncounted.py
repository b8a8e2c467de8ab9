"""Reports writes to weights that PyTorch's version counters miss. See src/base/fingerprint.h."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch._ops import OpOverload
from torch.optim.optimizer import register_optimizer_step_post_hook

from afterglow import _core

#: Where PyTorch's generated kernels count an operator's writes.
_COUNTING_KEY = "ADInplaceOrView"


@functools.cache
def report_uncounted_writes() -> torch.library.Library:
    """From now on, in the whole process. The cache keeps the library, and so its kernels, alive."""
    library = torch.library.Library("aten", "IMPL")
    for op in _uncounted_operators():
        kernel = _disable_dynamo(functools.partial(_run_and_report, op))
        library.impl(op, kernel, _COUNTING_KEY, with_keyset=True)
    # Many optimizers outside PyTorch write through `.data`, which has a counter of its own.
    register_optimizer_step_post_hook(_report_step)
    return library


def _uncounted_operators() -> Iterator[OpOverload]:
    """No counting kernel is generated for an operator that writes to lists of tensors. Those for
    `foreach` leave each tensor to an ordinary operator, but the fused ones have CPU kernels."""
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
        packet, _, overload = name.partition(".")
        if not name.startswith("aten::") or torch._C._dispatch_has_kernel_for_dispatch_key(
            name, _COUNTING_KEY
        ):
            continue
        schema = torch._C._get_schema(packet, overload)
        if any(x.is_write and isinstance(x.type, torch.ListType) for x in schema.arguments):
            yield getattr(
                getattr(torch.ops.aten, packet.removeprefix("aten::")), overload or "default"
            )


def _run_and_report(
    op: OpOverload, keys: torch.DispatchKeySet, /, *args: Any, **kwargs: Any
) -> Any:
    try:
        return op.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *args, **kwargs)
    finally:
        _core.note_uncounted_write()


def _report_step(*_: object) -> None:
    if not torch.compiler.is_compiling():
        _core.note_uncounted_write()
