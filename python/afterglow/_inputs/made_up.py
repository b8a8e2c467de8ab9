"""Makes up inputs, for the commands to which their values hardly matter."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence

import numpy

from afterglow._errors import Error, InputError, InternalError, UsageError
from afterglow._inputs.call import Call
from afterglow._inputs.conversion import Array, holder_of
from afterglow._inputs.sizes import Sizes, candidates, shape_at
from afterglow._runtime.interface import TensorInfo
from afterglow._runtime.model import CompiledModel

_MOST_TRIES = 20_000
#: A model's own check of its data raises InputError too, but only after its work.
_ABOUT_SIZES = re.compile("expected shape|captured for sizes")
#: A file does not say how large its tables are, so indices get smaller until a call takes them.
_INDEX_LIMITS = (1000, 30, 3, 2, 1)


def made_up_call(
    model: CompiledModel, chosen: Sizes, arrange: Callable[[Mapping[str, Array]], Call]
) -> Call:
    """One that the model has been seen to take. `arrange` makes a call of arrays by their names."""
    scratch = model.with_state(model.new_state())

    def refusal(arrays: Mapping[str, Array]) -> Error | None:
        call = arrange(arrays)
        try:
            scratch(*call.args, **call.kwargs)
        except InternalError:
            raise
        except Error as error:
            return error
        return None

    shapes = _shapes_taken(model.inputs, chosen, refusal)
    for limit in _INDEX_LIMITS:
        if (error := refusal(made_up_arrays(model.inputs, shapes, limit))) is None:
            call = arrange(made_up_arrays(model.inputs, shapes, limit))  # a call may write to them
            return Call(call.args, call.kwargs, call.tensors, is_made_up=True)
    raise UsageError(f"the model refuses made-up inputs, so give real ones with --inputs: {error}")


def made_up_arrays(
    inputs: Sequence[TensorInfo], shapes: Sequence[tuple[int, ...]], limit: int
) -> dict[str, Array]:
    """Integers are below `limit`. The same arguments give the same values."""
    random = numpy.random.default_rng(0)
    return {
        x.name: numpy.asarray(_values(x, shape, limit, random), holder_of(x.dtype))
        for x, shape in zip(inputs, shapes, strict=True)
    }


def _shapes_taken(
    inputs: Sequence[TensorInfo],
    chosen: Sizes,
    refusal: Callable[[Mapping[str, Array]], Error | None],
) -> list[tuple[int, ...]]:
    """A call checks its sizes before any work, so it is the cheapest judge of the conditions."""
    first = None
    for sizes in itertools.islice(candidates(inputs, chosen), _MOST_TRIES):
        shapes = [shape_at(x, sizes) for x in inputs]
        if any(extent < 0 for shape in shapes for extent in shape):
            continue
        pairs = zip(inputs, shapes, strict=True)
        error = sizes and refusal({x.name: numpy.zeros(s, holder_of(x.dtype)) for x, s in pairs})
        if not (isinstance(error, InputError) and _ABOUT_SIZES.search(str(error))):
            return shapes
        first = first or error
    raise UsageError(f"choose other sizes with --size, or give --inputs: {first}")


def _values(
    tensor: TensorInfo, shape: tuple[int, ...], limit: int, random: numpy.random.Generator
) -> Array:
    name = tensor.name.lower()
    if tensor.dtype == "bool" or "mask" in name:
        # PyTorch's own masks say what to hide, and others of floats are added to the scores.
        hides = re.search("padding|(src|tgt|attn)_mask", name) and "int" not in tensor.dtype
        is_added = "float" in tensor.dtype and "att" in name and len(shape) > 2
        return numpy.full(shape, not (hides or is_added))
    if "int" not in tensor.dtype:
        return random.standard_normal(shape)
    limit = min(limit, numpy.iinfo(tensor.dtype).max + 1)
    if re.search("type|segment|offset", name):
        return numpy.zeros(shape)
    if "position" in name and shape:
        return numpy.broadcast_to(numpy.arange(shape[-1]) % limit, shape).copy()
    if re.search("ids|token|ind(ex|ices)|idx", name):
        return random.integers(limit, size=shape)
    return numpy.full(shape, min(limit - 1, 1))  # as a length or a divisor, 0 would not do
