"""Inputs for an ONNX model, where the user has given none."""

from __future__ import annotations

from collections.abc import Mapping

from afterglow._errors import UsageError
from afterglow._inputs.call import Call
from afterglow._inputs.conversion import Array
from afterglow._inputs.made_up import made_up_call
from afterglow._runtime.model import CompiledModel


def by_name(arrays: Mapping[str, Array]) -> Call:
    return Call((), arrays, arrays)


def made_up_feed(model: CompiledModel, chosen: Mapping[str, int]) -> Call:
    try:
        return made_up_call(model, chosen, by_name)
    except UsageError:
        # A decoder's mask has to cover its cache and its new tokens, which no file declares.
        caches = [size.name for size in model.explain().sizes if size.low == 0]
        declared = {size for tensor in model.inputs for size in tensor.shape}
        if empty := {name: 0 for name in caches if name in declared and name not in chosen}:
            return made_up_call(model, {**chosen, **empty}, by_name)
        raise
