"""The kinds of model, behind one interface."""

from __future__ import annotations

import argparse
import errno
import os
from pathlib import Path
from typing import Protocol

import afterglow
from afterglow._cli.kinds import Kind, kind_of, wrong_kind
from afterglow._cli.names import is_name, is_named_as_code, suggestion
from afterglow._cli.onnx_files import OnnxFile
from afterglow._cli.repositories import Repository, find_repository
from afterglow._cli.saved_files import SavedFile, load_file
from afterglow._errors import STATE_DICT_ADVICE, Error, UsageError
from afterglow._inputs.call import Call
from afterglow._runtime.reading import naming, read_source

_WANTED = "an Afterglow model, and not an ONNX, .pt2 or TorchScript file"
_FROM_PYTORCH = (
    "that format is not supported yet, so use the PyTorch model or its Hugging Face name"
)
_WEIGHTS = {
    Kind.CHECKPOINT: "a checkpoint",
    Kind.SAFETENSORS: "a safetensors checkpoint",
    Kind.PICKLE: "a pickle or a checkpoint",
}
_ADVICE = {
    Kind.STREAM: "write it to a file first",
    **dict.fromkeys([Kind.GGUF, Kind.TFLITE], _FROM_PYTORCH),
    **dict.fromkeys([Kind.NPY, Kind.NPZ], "the model comes first, and inputs after --inputs"),
    Kind.JSON: "for a Hugging Face or timm model, name its folder",
}


class Source(Protocol):
    @property
    def model(self) -> afterglow.CompiledModel: ...

    def call(self) -> Call:
        """From --inputs, or else the file's example, or else made up."""

    def verify(self, call: Call) -> afterglow.Verification: ...


class GeneratorSource:
    """A model that generates, to be compiled or loaded once the options have been checked."""

    def __init__(self, origin: Repository | Path, options: argparse.Namespace) -> None:
        self._origin, self._options = origin, options

    def open(self) -> afterglow.Generator:
        options = self._options
        if isinstance(self._origin, Repository):
            from afterglow._cli.pretrained import compile_pretrained

            return compile_pretrained(self._origin, options)
        if options.precision != "float32" or options.calibration or options.float_layers:
            raise UsageError(
                "a saved generator keeps the options that it was compiled with: compile it again "
                "from its Hugging Face name or folder"
            )
        loaded = load_file(self._origin, options.threads)
        if not isinstance(loaded, afterglow.Generator):
            raise _no_generator(options)
        return loaded


def open_source(options: argparse.Namespace) -> Source | GeneratorSource:
    if is_name(options.model):
        repository = find_repository(options.model)
        if _generates(repository):
            return GeneratorSource(repository, options)
        from afterglow._cli.named_models import NamedModel

        return NamedModel(repository, options)
    path = Path(options.model)
    if (kind := _kind_of_model(path)) is Kind.ONNX:
        return OnnxFile(path, options)
    if kind is Kind.COMPILED:
        return _open_compiled(path, options)
    if kind is not Kind.AFTERGLOW:
        from afterglow._cli.pytorch_files import PyTorchFile

        return PyTorchFile(path, options, is_script=kind is Kind.SCRIPT)
    with naming(path):
        is_generator = read_source(path).has_attachment("generator")
    return GeneratorSource(path, options) if is_generator else SavedFile(path, options)


def _open_compiled(path: Path, options: argparse.Namespace) -> Source | GeneratorSource:
    if options.command not in ("run", "bench", "explain") or options.precision != "float32":
        raise UsageError(
            f"{path} holds only machine code, so it can only be run, timed or explained"
        )
    is_generator = isinstance(load_file(path, options.threads), afterglow.Generator)
    return GeneratorSource(path, options) if is_generator else SavedFile(path, options)


def open_generator(options: argparse.Namespace) -> afterglow.Generator:
    path = Path(options.model)
    if is_name(options.model):
        if _generates(repository := find_repository(options.model)):
            return GeneratorSource(repository, options).open()
    elif path.is_fifo() or _kind_of_model(path) in (Kind.AFTERGLOW, Kind.COMPILED):
        return GeneratorSource(path, options).open()
    raise _no_generator(options)


def _generates(repository: Repository) -> bool:
    from afterglow._cli.pretrained import generates

    return generates(repository)


def _no_generator(options: argparse.Namespace) -> Error:
    return Error(
        f"{options.model} is no generator: compile one from the Hugging Face name or folder of a "
        "model that generates"
    )


def _kind_of_model(path: Path) -> Kind:
    if not path.exists():
        cause = os.strerror(errno.ENOENT) + suggestion(str(path))
        raise FileNotFoundError(errno.ENOENT, cause, str(path))
    kind = kind_of(path)
    if kind is Kind.COMPILED and not is_named_as_code(path):
        raise Error(f"{path} holds machine code: if you trust it, end its name in .agx")
    if kind in (Kind.AFTERGLOW, Kind.COMPILED, Kind.EXPORTED, Kind.SCRIPT, Kind.ONNX):
        return kind
    if kind in _WEIGHTS:
        has_config = path.with_name("config.json").exists()
        advice = f"name its folder, {path.parent}/" if has_config else STATE_DICT_ADVICE
        raise Error(f"{path} is {_WEIGHTS[kind]} and not a model: {advice}")
    raise wrong_kind(path, kind, _WANTED, _ADVICE.get(kind))
