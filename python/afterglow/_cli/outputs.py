"""Names a model's results, and writes them as .npy and .npz files."""

from __future__ import annotations

import itertools
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy

from afterglow._errors import UsageError
from afterglow._inputs.conversion import Array
from afterglow._runtime.files import replacing


def named_results(results: Any) -> dict[str, Any]:
    """It numbers the repeats of a name, such as that of both `["a_b"]` and `["a"]["b"]`."""
    named = list(_leaves(results, ""))
    given = {name for name, _ in named}
    values: dict[str, Any] = {}
    for name, value in named:
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        free = (x for x in numbered if x not in given and x not in values)
        values[next(free) if name in values else name] = value
    return values


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if type(value).__name__ == "Outputs" and hasattr(value, "_asdict"):  # of an ONNX model
        value = value._asdict()
    if isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{name}_{key}" if name or type(key) is int else str(key))
    elif value is not None:
        yield name if name[:1].isalpha() else f"output{name}", value


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    is_single = path.name.lower().endswith(".npy")
    if is_single and len(arrays) != 1:
        raise UsageError(f"the model has {len(arrays)} outputs, which need an .npz file")
    with replacing(path) as file:
        if is_single:
            numpy.save(file, next(iter(arrays.values())))
            return
        # `numpy.savez` takes names as keywords, and some for its own parameters.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    numpy.save(member, array)
