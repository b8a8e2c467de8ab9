"""The object that `compile` returns."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils import _pytree as pytree

from afterglow._arguments import Signature
from afterglow._errors import Error
from afterglow._explain import Explanation
from afterglow._plan import Plan
from afterglow._profile import Profile, profile_plan

_is_tracing = torch._C._is_tracing


class CompiledModel:
    """Called like the model that it was compiled from. Any number of threads may call it at once.

    It holds its own copy of the weights, and records nothing for autograd. Only
    `afterglow.compile` makes one.
    """

    def __init__(
        self, signature: Signature, plan: Plan, results: pytree.TreeSpec, explanation: Explanation
    ) -> None:
        self._signature = signature
        self._plan = plan
        self._results = None if results.is_leaf() else results
        self._explanation = explanation

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_tracing():
            raise Error("torch.jit.trace cannot see into a compiled model; use torch_glow.lower")
        results = self._plan.run(*self._signature.flatten(args, kwargs))
        return results[0] if self._results is None else self._results.unflatten(results)

    def explain(self) -> Explanation:
        """What was compiled into which kernels, and what was not and why."""
        return self._explanation

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Calls the model several times with these arguments, and times each kernel."""
        return profile_plan(
            self._plan, self._signature.flatten(args, kwargs), self._explanation.target
        )

    def __repr__(self) -> str:
        summary = self._explanation
        rest = f", {len(summary.fallbacks)} operators in PyTorch" if summary.fallbacks else ""
        return (
            f"<afterglow.CompiledModel: {len(summary.kernels)} kernels for {summary.target}{rest}>"
        )
