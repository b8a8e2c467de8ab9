"""Finds what a name or a folder holds, from its small files alone."""

from __future__ import annotations

import contextlib
import importlib.util
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from afterglow._cli.errors import cause_of, warn
from afterglow._cli.kinds import kind_of
from afterglow._cli.names import TIMM_PREFIX, suggestion
from afterglow._cli.samples import read_text
from afterglow._errors import Error, UsageError

_CONFIG, _MODULES = "config.json", "modules.json"
_LOADED_SUFFIXES = (".safetensors", ".bin", ".json", ".model")


@dataclass(frozen=True)
class Repository:
    #: Or the path of a folder.
    name: str
    #: What `timm.create_model` takes, if the model is that library's.
    timm_name: str | None = None
    #: Whether it has the steps of a SentenceTransformer.
    embeds_sentences: bool = False

    @property
    def has_tokenizer(self) -> bool:
        """For a folder without one, transformers would make one up."""
        folder, patterns = Path(self.name), ("*token*", "vocab.*", "*.model")
        return not folder.is_dir() or any(file for x in patterns for file in folder.glob(x))

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Whatever the libraries raise becomes one line, with the file at fault if that shows."""
        try:
            yield
        except (Error, UsageError, ImportError, MemoryError):
            raise
        except Exception as error:
            for path in sorted(Path(self.name).glob("*")):
                if path.suffix in _LOADED_SUFFIXES:
                    kind_of(path)
            cause = cause_of(error)
            if "trust_remote_code" in str(error):
                raise _needs_code(self.name) from None
            if type(error).__name__ == "SafetensorError":
                cause = f"its safetensors file is truncated or damaged ({cause})"
            raise Error(f"{self.name} cannot be loaded: {cause}") from error


def find_repository(model: str) -> Repository:
    name = model.removeprefix(TIMM_PREFIX)
    is_folder = Path(name).is_dir()
    if not is_folder and _is_in_timm(name):
        return Repository(name, name)
    config, modules = _read(name, _CONFIG, dict), _read(name, _MODULES, list)
    if config is None and modules is None:
        what = "a directory" if is_folder else "a repository"
        raise Error(f"{name} is {what} without a {_CONFIG}, so no Hugging Face or timm model")
    if config and "architecture" in config and "model_type" not in config:
        return Repository(name, f"local-dir:{name}" if is_folder else TIMM_PREFIX + name)
    if not modules:
        return Repository(name)
    # That library imports a folder's own modules even if it is told not to trust them.
    types = [str(x.get("type")) if isinstance(x, dict) else "" for x in modules]
    if not all(x.startswith("sentence_transformers.") for x in types):
        raise _needs_code(name)
    own = _read(name, "config_sentence_transformers.json", dict) or {}
    return Repository(name, None, own.get("model_type") in (None, "SentenceTransformer"))


def _needs_code(name: str) -> Error:
    return Error(f"{name} comes with code of its own, which is never run: compile it from Python")


def _is_in_timm(name: str) -> bool:
    if not _is_like_timm(name) or importlib.util.find_spec("timm") is None:
        return False
    import timm

    return bool(timm.is_model(name))


def _is_like_timm(name: str) -> bool:
    return "/" not in name and name.partition(".")[0].isidentifier()


def _read(name: str, file: str, kind: type) -> Any:
    """None if there is no such file."""
    path = Path(name, file) if Path(name).is_dir() else _download(name, file)
    if path is None or not path.exists():
        return None
    try:
        contents = json.loads(read_text(path))
    except ValueError as error:
        raise Error(f"{path} is not valid JSON: {error}") from None
    if not isinstance(contents, kind):
        raise Error(f"{path} is not a model's {file}: it holds no {kind.__name__}")
    return contents


def _download(name: str, file: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        return Path(hf_hub_download(name, file))
    except (OSError, ValueError, errors.EntryNotFoundError) as error:
        is_unreachable = isinstance(error, errors.LocalEntryNotFoundError)
        is_absent = isinstance(error, errors.EntryNotFoundError) and not is_unreachable
        answer = error.__cause__ if is_unreachable else error
    if isinstance(answer, errors.GatedRepoError):
        raise Error(f"{name} is gated: accept its terms, and run `hf auth login`")
    has_answered = isinstance(answer, errors.HfHubHTTPError | errors.HFValidationError)
    if file == _MODULES and not has_answered and try_to_load_from_cache(name, file) is None:
        warn(f"Hugging Face cannot be reached, so any pooling that {name} has is left out")
    if file != _CONFIG or is_absent:
        return None
    hub = "has no such model that you may read" if has_answered else "cannot be reached"
    hint = suggestion(name)
    if not hint and _is_like_timm(name) and importlib.util.find_spec("timm") is None:
        hint = "; a timm name needs `pip install timm`"
    raise Error(f"{name}: No such file or directory, and Hugging Face {hub}{hint}")
