"""The models of the speed table, whole."""

import functools

import pytest
import torch
import transformers

import afterglow
from benchmarks import models


@functools.lru_cache(maxsize=1)
def exported(name):
    work = models.load(name)
    with torch.no_grad():
        return torch.export.export(work.model, work.inputs), work.inputs, work.model(*work.inputs)


@pytest.fixture(scope="module", params=models.NAMES)
def name(request):
    return request.param


def assert_matches(name, **options):
    program, inputs, expected = exported(name)
    fast = afterglow.compile(program, inputs, fallback=False, **options)
    assert models.relative_error(fast(*inputs), expected) <= models.TOLERANCE


def test_generated_code(name, target):
    assert_matches(name)


def test_interpreter(name):
    assert_matches(name, backend="interpreter")


def test_a_hugging_face_model_keeps_its_keywords_and_output_class():
    config = transformers.BertConfig(hidden_size=48, num_hidden_layers=1, intermediate_size=20)
    model = transformers.BertModel(config).eval()
    batch = {"input_ids": torch.randint(100, (2, 9)), "attention_mask": torch.ones(2, 9).long()}
    fast = afterglow.compile(model, (), batch, fallback=False)
    batch["attention_mask"][1, 4:] = 0
    actual, expected = fast(**batch), model(**batch)
    assert type(actual) is type(expected)
    torch.testing.assert_close(dict(actual), dict(expected))
