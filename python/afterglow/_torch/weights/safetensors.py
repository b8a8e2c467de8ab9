"""Finds the tensors of a checkpoint in a safetensors file, an index of shards, or a folder."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch

from afterglow._errors import Error

#: What transformers and diffusers call a model's weights. Variants add to these names.
_USUAL_STEMS = ("model", "diffusion_pytorch_model")
_IMPOSTORS = {
    b"version https://git-lfs": "is only a Git LFS pointer: fetch the weights with `git lfs pull`",
    b"\x00\x05\x16\x07": "holds only macOS's notes on the file whose name lacks the '._'",
    b"PK\x03\x04": "is an archive, as from torch.save: pass weights=torch.load(path, mmap=True)",
}


class Checkpoint(Mapping[str, torch.Tensor]):
    """Reads a tensor each time that it is asked for."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise FileNotFoundError(f"there is no safetensors file at {path}")
        self.folder = path if path.is_dir() else path.parent
        if path.is_dir():
            self._files = _from_folder(path)
        else:
            self._files = _from_index(path) if path.suffix == ".json" else _from_files([path])

    def __getitem__(self, name: str) -> torch.Tensor:
        from safetensors import safe_open

        # Opened anew each time, since what has been read stays resident while it is mapped.
        with safe_open(self._files[name], "pt") as opened:
            tensor: torch.Tensor = opened.get_tensor(name)
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def _from_folder(folder: Path) -> dict[str, Path]:
    def visible(pattern: str) -> list[Path]:
        return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))

    files, indexes = visible("*.safetensors"), visible("*.safetensors*.index*.json")
    usual_files = [file for file in files if file.stem in _USUAL_STEMS]
    usual_indexes = [
        x for x in indexes if x.name.removesuffix(".safetensors.index.json") in _USUAL_STEMS
    ]
    if usual_files:
        # Another index is a variant's. One with no shards is left from saving the model in parts.
        indexes = [x for x in usual_indexes if any(map(Path.exists, _read_index(x).values()))]
    elif usual_indexes:
        indexes = usual_indexes
    if len(indexes) > 1:
        names = ", ".join(index.name for index in indexes)
        raise Error(f"{folder} has several indexes ({names}): pass the path of the right one")
    if indexes:
        return _from_index(indexes[0])
    if not files:
        raise FileNotFoundError(f"there is no safetensors file in {folder}")
    return _from_files([x for x in files if not any(_is_variant(x, of) for of in usual_files)])


def _is_variant(file: Path, original: Path) -> bool:
    """Such as model.fp16.safetensors or model_ema.safetensors, with the same tensors."""
    return (
        file != original
        and file.name.startswith((f"{original.stem}.", f"{original.stem}_"))
        and not set(_names_in(file)).isdisjoint(_names_in(original))
    )


def _from_files(files: Sequence[Path]) -> dict[str, Path]:
    homes: dict[str, Path] = {}
    for file in files:
        for name in _names_in(file):
            if (first := homes.setdefault(name, file)) != file:
                raise Error(
                    f"both {first.name} and {file.name} in {file.parent} hold '{name}', and no "
                    "index chooses between them: pass the path of the right file"
                )
    return homes


def _from_index(index: Path) -> dict[str, Path]:
    homes = _read_index(index)
    contents = {}
    for shard in dict.fromkeys(homes.values()):
        if not shard.is_file():
            raise FileNotFoundError(f"{index} names the shard {shard.name}, which is not there")
        contents[shard] = set(_names_in(shard))
    for name, shard in homes.items():
        if name not in contents[shard]:
            raise Error(f"{index} puts '{name}' in {shard.name}, which does not hold it")
    return homes


def _read_index(index: Path) -> dict[str, Path]:
    try:
        shards = json.loads(index.read_bytes())["weight_map"]
        return {name: index.parent / shard for name, shard in shards.items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _invalid(
            index, "is not an index of shards, which is JSON with a weight_map"
        ) from None


def _names_in(file: Path) -> list[str]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, "pt") as opened:
            return list(opened.keys())
    except SafetensorError as error:
        raise _invalid(file, f"is not a valid safetensors file: {error}") from None


def _invalid(path: Path, otherwise: str) -> Error:
    with path.open("rb") as file:
        start = file.read(max(map(len, _IMPOSTORS)))
    problem = next((v for magic, v in _IMPOSTORS.items() if start.startswith(magic)), otherwise)
    return Error(f"{path} {problem}")
