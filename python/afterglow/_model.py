"""The object that `compile` returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from afterglow._arguments import Signature
from afterglow._explain import Explanation


class CompiledModel:
    """Called like the model that it was compiled from. Any number of threads may call it at once.

    It holds its own copy of the weights, and records nothing for autograd. Only
    `afterglow.compile` makes one.
    """

    def __init__(
        self, signature: Signature, run: Callable[[list[Any]], Any], explanation: Explanation
    ) -> None:
        self._signature = signature
        self._run = run
        self._explanation = explanation

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._signature.flatten(args, kwargs))

    def explain(self) -> Explanation:
        """What was compiled into which kernels, and what was not and why."""
        return self._explanation

    def __repr__(self) -> str:
        summary = self._explanation
        where = (
            "runs in PyTorch"
            if summary.fallbacks
            else f"{len(summary.kernels)} kernels for {summary.target}"
        )
        return f"<afterglow.CompiledModel: {where}>"
