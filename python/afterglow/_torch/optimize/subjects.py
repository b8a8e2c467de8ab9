"""The things that `optimize` takes. Their libraries stay optional: one that has not been imported
cannot have made the thing."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from afterglow._errors import InputError
from afterglow._torch._compat.core import pytree
from afterglow._torch.arguments import with_plain_mappings
from afterglow._torch.compile import names_arguments
from afterglow._torch.optimize.padding import PaddingDropper
from afterglow._torch.transformers.arguments import is_pretrained

#: Raw inputs that go into one call for calibration.
_BATCH = 8


@dataclass(frozen=True)
class Subject:
    module: torch.nn.Module
    #: The call that its users make.
    call: Callable[..., Any]
    #: Runs the module on a list of raw inputs, such as sentences or images.
    feed: Callable[[list[Any]], object]
    batch: int = _BATCH
    tokenizer: Any = None
    feature_extractor: Any = None
    #: Makes the stand-in for a method of the thing's that drops the outputs for padding.
    padding_dropper: Callable[[], PaddingDropper] | None = None

    def calls_for(self, calibration: Iterable[Any]) -> Iterator[Callable[[], object]]:
        if isinstance(calibration, torch.Tensor | str | Mapping) or not isinstance(
            calibration, Iterable
        ):
            kind = type(calibration).__name__
            raise TypeError(f"calibration must be a list of inputs or of batches, not a {kind}")
        for are_arguments, items in itertools.groupby(calibration, _is_arguments):
            if are_arguments:
                yield from (functools.partial(self._call_module, item) for item in items)
            while batch := list(itertools.islice(items, self.batch)):
                yield functools.partial(self.feed, batch)

    def _call_module(self, item: Any) -> object:
        if isinstance(item, Mapping) and names_arguments(self.module, item):
            return self.module(**item)
        return self.module(*item) if isinstance(item, tuple | list) else self.module(item)


def _is_arguments(item: object) -> bool:
    return any(map(torch.is_tensor, pytree.tree_leaves(with_plain_mappings(item))))


def subject_of(thing: Any, tokenizer: Any = None, processor: Any = None) -> Subject:
    if _is_instance(thing, "sentence_transformers", "CrossEncoder"):
        module = thing if isinstance(thing, torch.nn.Sequential) else thing.model
        return Subject(module, thing.predict, functools.partial(_feed_pairs, thing))
    if _is_instance(thing, "sentence_transformers", "SentenceTransformer", "SparseEncoder"):
        dropper = functools.partial(PaddingDropper, thing, "encode", _encode_drops_padding)
        encode = _looking_up(thing, "encode")
        return Subject(thing, encode, _quietly(encode), padding_dropper=dropper)
    if isinstance(thing, torch.nn.Module):
        return _of_module(thing, tokenizer, processor)
    if _is_instance(thing, "transformers", "Pipeline"):
        return _of_pipeline(thing)
    raise TypeError(
        "expected an nn.Module, a transformers pipeline, a SentenceTransformer or a CrossEncoder, "
        f"got {type(thing).__name__}"
    )


def _encode_drops_padding(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """With `output_value=None`, which is its sixth parameter, it returns every output as it is."""
    return len(args) < 6 and kwargs.get("output_value", "") is not None


def _of_pipeline(pipeline: Any) -> Subject:
    # A subclass may read what these do not.
    names = ("TokenClassificationPipeline", "FillMaskPipeline")
    drops = type(pipeline) in (getattr(sys.modules["transformers"], name) for name in names)
    return Subject(
        pipeline.model,
        pipeline,
        feed=lambda items: pipeline(items[0]),
        batch=1,  # since its tokenizer may have no token to pad with
        tokenizer=pipeline.tokenizer,
        feature_extractor=pipeline.feature_extractor,
        padding_dropper=functools.partial(PaddingDropper, pipeline, "forward", lambda *_: True)
        if drops
        else None,
    )


def _looking_up(thing: object, name: str) -> Callable[..., Any]:
    """A method that has yet to get its stand-in."""
    return lambda *args, **kwargs: getattr(thing, name)(*args, **kwargs)


def _is_instance(thing: object, library: str, *names: str) -> bool:
    kinds = (getattr(sys.modules.get(library), name, None) for name in names)
    return any(isinstance(kind, type) and isinstance(thing, kind) for kind in kinds)


def _quietly(method: Callable[..., object]) -> Callable[[list[Any]], object]:
    return functools.partial(method, batch_size=_BATCH, show_progress_bar=False)


def _feed_pairs(encoder: Any, pairs: list[Any]) -> object:
    if any(isinstance(item, str) for item in pairs):
        raise InputError("a CrossEncoder is calibrated on pairs of texts, not on single ones")
    return _quietly(encoder.predict)(pairs)


def _of_module(module: Any, tokenizer: Any, processor: Any) -> Subject:
    given = processor if tokenizer is None else tokenizer
    if given is None and hasattr(module, "pretrained_cfg") and "timm" in sys.modules:
        return Subject(module, module, functools.partial(_feed_timm, module))
    preparer = functools.cache(lambda: _own_processor(module) if given is None else given)

    def feed(items: list[Any]) -> object:
        return module(**_prepared(preparer(), items[0]))

    extractor = getattr(processor, "feature_extractor", None)
    tokenizer = getattr(processor, "tokenizer", None) if tokenizer is None else tokenizer
    return Subject(module, module, feed, 1, tokenizer, extractor)


def _feed_timm(model: torch.nn.Module, images: list[Any]) -> object:
    from timm import data

    transform = data.create_transform(**data.resolve_model_data_config(model))
    return model(torch.stack([transform(image.convert("RGB")) for image in images]))


def _own_processor(model: Any) -> Any:
    if not (is_pretrained(model) and model.name_or_path):
        raise InputError(
            "calibration inputs that are not PyTorch's tensors need tokenizer= or processor="
        )
    import transformers

    return transformers.AutoProcessor.from_pretrained(model.name_or_path, trust_remote_code=False)


def _prepared(preparer: Any, item: Any) -> Mapping[str, Any]:
    texts = [item] if isinstance(item, str) else item
    if isinstance(texts, tuple | list) and all(isinstance(text, str) for text in texts):
        tokenizer = getattr(preparer, "tokenizer", preparer)
        return dict(tokenizer(*texts, truncation=True, return_tensors="pt"))
    return dict(preparer(item, return_tensors="pt"))
