"""Gives an input the dtype that the model takes, if no value changes."""

from __future__ import annotations

from typing import Any

import numpy

from afterglow._errors import InputError

Array = numpy.ndarray[Any, Any]

#: NumPy lacks these, so their values are held in a wider dtype.
_HOLDERS = {"bfloat16": "float32", "complex32": "complex64"}


def holder_of(dtype: str) -> str:
    return _HOLDERS.get(dtype, dtype)


def dtype_of(tensor: Any) -> str:
    """The name, for NumPy's arrays and PyTorch's tensors alike."""
    return str(tensor.dtype).removeprefix("torch.")


def as_array(value: Any) -> Array:
    """From a model's result."""
    is_bfloat16 = hasattr(value, "dtype") and dtype_of(value) == "bfloat16"
    return numpy.asarray(value.float() if is_bfloat16 else value)


def converted(name: str, array: Array, dtype: str) -> Array:
    """The result has `holder_of(dtype)`. An InputError has the first value that would change."""
    if array.dtype.name == dtype:
        return array
    with numpy.errstate(all="ignore"):
        result = _cast(array, dtype)
        changes = _differ(array.real, result.real) | _differ(array.imag, result.imag)
    if not changes.any():
        return result
    index = numpy.unravel_index(changes.argmax(), array.shape)
    where = f" at {list(map(int, index))}" if index else ""
    how = (
        "torch.from_numpy(x).bfloat16().float().numpy()"
        if dtype == "bfloat16"
        else f'x.astype("{dtype}")'
    )
    raise InputError(
        f"argument '{name}': expected dtype {dtype}, got {array.dtype}, whose value "
        f"{array[index].item()}{where} would change. If that is fine, save {how}"
    )


def _cast(array: Array, dtype: str) -> Array:
    holder = numpy.dtype(holder_of(dtype))
    result: Array = numpy.array(array if holder.kind == "c" else array.real, holder)
    if dtype == "bfloat16":  # it is the upper half of a float32
        cut = (result.view(numpy.uint32) & numpy.uint32(0xFFFF0000)).view(holder)
        return numpy.where(numpy.isnan(result), result, cut)
    return result


def _differ(a: Array, b: Array) -> Array:
    """A long double holds every value of every dtype, whereas NumPy would compare an int64 with a
    float in float64, and a round trip would miss an integer that has wrapped around."""
    is_wide = any(x.dtype.kind in "iu" and x.itemsize == 8 for x in (a, b))
    differ = a.astype(numpy.longdouble) != b if is_wide else a != b
    return numpy.asarray(differ & ~(numpy.isnan(a) & numpy.isnan(b)))
