"""What users of text models run: a library's own object, its own call, and its answers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy
import torch

from benchmarks import samples

#: Strings, or pairs of them.
Texts = Sequence[Any]
#: Scores or embeddings, by the text's number and the label that it was given, if any.
Answers = dict[tuple[int, Hashable], Any]

_CALIBRATION_TEXTS = 64


def _cosine(answers: Answers, exact: Answers) -> float:
    a, b = (numpy.stack([x[key] for key in exact]) for x in (answers, exact))
    norms = numpy.linalg.norm(a, axis=1) * numpy.linalg.norm(b, axis=1)
    return float(numpy.mean((a * b).sum(axis=1) / norms))


def _rank_correlation(answers: Answers, exact: Answers) -> float:
    a, b = (numpy.argsort([x[key] for key in exact]).argsort() for x in (answers, exact))
    return float(numpy.corrcoef(a, b)[0, 1])


def _same_labels(answers: Answers, exact: Answers) -> float:
    """F1, which is the share of equal labels where each text has one."""
    total = len(answers) + len(exact)
    return 2 * len(answers.keys() & exact.keys()) / total if total else 1


def largest_error(answers: Answers, exact: Answers) -> float:
    """Over the labels that both gave. NaN if any score is."""
    errors = [numpy.abs(answers[key] - exact[key]).max() for key in answers.keys() & exact.keys()]
    return float(numpy.max(errors, initial=0))


def outermost_module(thing: Any) -> torch.nn.Module:
    module: torch.nn.Module = thing if isinstance(thing, torch.nn.Module) else thing.model
    return module


def _sentence_transformers(kind: str, repository: str) -> Any:
    import sentence_transformers

    return getattr(sentence_transformers, kind)(repository, device="cpu")


def _pipeline(task: Any, repository: str) -> Any:
    import transformers

    return transformers.pipeline(task, repository, device="cpu")


@dataclass(frozen=True)
class Job:
    repository: str
    make: Callable[[str], Any]
    method: str
    #: The labels and scores in the library's result for one text.
    read: Callable[[Any], Iterable[tuple[Hashable, Any]]]
    #: The name of a measure, and the measure, which is 1 for eager's own answers.
    agreement: tuple[str, Callable[[Answers, Answers], float]]
    #: Whether the library sorts the texts by length before it batches them.
    sorts: bool
    sample: Callable[[int, int], Texts] = samples.texts

    def load(self) -> Any:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        return self.make(self.repository)

    def calibration(self) -> Texts:
        return self.sample(0, _CALIBRATION_TEXTS)

    def texts(self, count: int) -> Texts:
        return self.sample(1, count)

    def run(self, thing: Any, texts: Texts, batch: int) -> list[Any]:
        return list(getattr(thing, self.method)(texts, batch_size=batch))

    def answers(self, results: Iterable[Any]) -> Answers:
        return {
            (number, label): score
            for number, result in enumerate(results)
            for label, score in self.read(result)
        }


JOBS = {
    "encode": Job(
        "sentence-transformers/all-MiniLM-L6-v2",
        partial(_sentence_transformers, "SentenceTransformer"),
        "encode",
        lambda embedding: [(None, embedding)],
        ("mean cosine", _cosine),
        sorts=True,
    ),
    "rerank": Job(
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        partial(_sentence_transformers, "CrossEncoder"),
        "predict",
        lambda score: [(None, score)],
        ("rank correlation", _rank_correlation),
        sorts=True,
        sample=samples.pairs,
    ),
    "ner": Job(
        "dslim/bert-base-NER",
        partial(_pipeline, "token-classification"),
        "__call__",
        lambda tokens: [((token["index"], token["entity"]), token["score"]) for token in tokens],
        ("F1 of entities", _same_labels),
        sorts=False,
    ),
    "sentiment": Job(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        partial(_pipeline, "text-classification"),
        "__call__",
        lambda best: [(best["label"], best["score"])],
        ("same labels", _same_labels),
        sorts=False,
    ),
}
