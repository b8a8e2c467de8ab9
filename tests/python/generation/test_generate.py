"""The arguments and results of `generate`, against transformers'."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from generation_support import VOCABULARY, assert_same_tokens, compiled, prompts, seeded
from support import mapped

import afterglow

ENDS = list(range(2, 14))
CHOICES = {
    "do_sample": [True],
    "temperature": [0.7, 1.6],
    "top_k": [0, 1, 7, None],
    "top_p": [0.3, 0.9],
    "min_p": [0.1],
    "repetition_penalty": [0.8, 1.7],
    "no_repeat_ngram_size": [1, 2],
    "bad_words_ids": [
        [[token] for token in range(20, 40)]
        + [[a, b] for a in range(50, 70) for b in range(70, 90)]
    ],
    "min_new_tokens": [5],
    "eos_token_id": [ENDS, ENDS, 7, None],
    "pad_token_id": [0, 5],
    "forced_bos_token_id": [19],
    "forced_eos_token_id": [2],
    "suppress_tokens": [list(range(40, 60))],
    "begin_suppress_tokens": [list(range(30, 90))],
    "renormalize_logits": [True],
}
OF_BEAMS = {
    "length_penalty": [-1.0, 0.0, 2.0],
    "early_stopping": [True, "never"],
    "num_return_sequences": [2],
}


@pytest.mark.parametrize("family", ["llama", "bart"])
@pytest.mark.parametrize("beams", [1, 3])
def test_random_settings(family, beams):
    model, generator = compiled(family)
    for seed in range(25):
        rng = random.Random(seed)
        choices = CHOICES | (OF_BEAMS if beams > 1 else {})
        settings = {
            key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.35
        }
        if settings.get("do_sample") and beams > 1:  # with too few candidates, ties decide
            settings |= {
                "top_k": 0,
                "top_p": 1.0,
                "min_p": None,
                "forced_bos_token_id": None,
                "forced_eos_token_id": None,
            }
        elif settings.get("do_sample") and seed % 2:
            settings["num_return_sequences"] = 3
        inputs = prompts(
            [rng.randint(1, 9) for _ in range(rng.randint(1, 3))], family == "llama", seed
        )
        assert_same_tokens(model, generator, inputs, max_new_tokens=10, num_beams=beams, **settings)


@pytest.mark.parametrize("family", ["llama", "t5"])
@pytest.mark.parametrize(("rows", "beams"), [(19, 1), (7, 5), (1, 18)])
def test_more_sequences_than_one_call_takes(family, rows, beams):
    inputs = prompts([3 + i % 5 for i in range(rows)], family == "llama")
    assert_same_tokens(
        *compiled(family), inputs, max_new_tokens=5, num_beams=beams, eos_token_id=ENDS
    )


@pytest.mark.parametrize(
    "settings", [{}, {"max_length": 9}, {"min_length": 12, "max_length": 15, "eos_token_id": ENDS}]
)
@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
def test_lengths(settings):
    assert_same_tokens(*compiled("llama"), prompts([5, 2]), **settings)


def test_padding_is_inferred_without_a_mask():
    assert_same_tokens(
        *compiled("llama"), {"input_ids": prompts([6, 2])["input_ids"]}, max_new_tokens=5
    )


def test_a_decoder_prompt_and_the_sources_ngrams():
    inputs = prompts([9, 9]) | {"decoder_input_ids": torch.tensor([[5, 6], [7, 8]])}
    assert_same_tokens(*compiled("bart"), inputs, max_new_tokens=9, encoder_no_repeat_ngram_size=1)


@pytest.mark.parametrize("beams", [1, 3])
def test_a_record_has_the_scores(beams):
    model, generator = compiled("llama")
    asked = dict.fromkeys(("return_dict_in_generate", "output_scores", "output_logits"), True)
    settings = (
        prompts([4, 6]) | asked | {"max_new_tokens": 6, "num_beams": beams, "eos_token_id": ENDS}
    )
    actual, expected = generator.generate(**settings), model.generate(**settings)
    assert list(actual) == [key for key in expected if key not in ("cache", "past_key_values")]
    for key in actual:
        torch.testing.assert_close(getattr(actual, key), expected[key], rtol=1e-3, atol=1e-3)


def test_the_models_config_and_a_given_one():
    model = seeded("llama")
    model.generation_config.update(
        max_new_tokens=7, repetition_penalty=1.5, typical_p=0.5, do_sample=True
    )
    generator = afterglow.compile_generator(model)
    with pytest.raises(afterglow.InputError, match="typical_p=None"):
        generator.generate(**prompts([4]))
    assert_same_tokens(model, generator, prompts([4]), typical_p=None)
    config = transformers.GenerationConfig(max_new_tokens=3, do_sample=False, typical_p=1.0)
    assert_same_tokens(model, generator, prompts([4]), generation_config=config)


def test_a_seed_repeats_whatever_pytorch_does():
    generator, ids = compiled("llama")[1], [[5, 6, 7]]

    def sample(**settings):
        return generator.generate(
            ids, do_sample=True, min_new_tokens=20, max_new_tokens=20, **settings
        ).tolist()

    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample() != sample()


def test_own_random_numbers_follow_the_probabilities():
    model, generator = compiled("llama")
    drawn = generator.generate(
        [[5]], do_sample=True, top_k=0, max_new_tokens=1, num_return_sequences=4000, seed=0
    )
    expected = model(torch.tensor([[5]])).logits[0, 0].softmax(0).numpy()
    np.testing.assert_allclose(
        np.bincount(drawn[:, 1], minlength=VOCABULARY) / 4000, expected, atol=0.025
    )


class Streamer:
    def __init__(self, fails_at=None):
        self.seen, self.fails_at = [], fails_at

    def put(self, tokens):
        if len(self.seen) == self.fails_at:
            raise KeyboardInterrupt
        self.seen.append(tokens.tolist())

    def end(self):
        self.seen.append("end")


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_a_streamer_sees_what_transformers_shows(family):
    streamers = Streamer(), Streamer()
    for engine, streamer in zip(compiled(family), streamers, strict=True):
        engine.generate(**prompts([3, 3]), max_new_tokens=9, eos_token_id=ENDS, streamer=streamer)
    assert streamers[0].seen == streamers[1].seen


def test_a_conversation_reuses_its_beginning():
    model, generator = compiled("mistral")
    cache, ids = generator.new_cache(), prompts([10])["input_ids"]
    for turn in range(4):
        settings = {"min_new_tokens": 40, "max_new_tokens": 40, "suppress_tokens": [0]}
        expected = model.generate(ids, **settings)
        answer = generator.generate(ids, **settings, cache=cache)
        assert answer.tolist() == expected.tolist()
        assert cache.reused == (ids.shape[1] - 4 if turn else 0)
        assert cache.tokens == answer[0, :-1].tolist()
        ids = torch.cat([answer, torch.tensor([[7, 8, 9]])], 1)

    edited = torch.cat([ids[:, :20], torch.tensor([[3, 3]])], 1)
    with pytest.raises(KeyboardInterrupt):
        generator.generate(edited, cache=cache, streamer=Streamer(fails_at=3))
    for beams in (3, 1):
        answer = generator.generate(edited, max_new_tokens=5, num_beams=beams, cache=cache)
        assert answer.tolist() == model.generate(edited, max_new_tokens=5, num_beams=beams).tolist()
        assert cache.reused >= 20


@pytest.mark.parametrize(("family", "precision"), [("llama", "int4"), ("t5", "float32")])
def test_threads_generate_at_once(family, precision):
    generator = compiled(family, precision)[1]

    def run(seed, generator=generator):
        inputs = prompts([3 + seed] * (1 + seed % 2), seed=seed)
        return generator.generate(**inputs, max_new_tokens=30, num_beams=1 + seed % 3).tolist()

    with ThreadPoolExecutor(8) as pool:
        expected = list(map(run, range(24)))
        for each in (generator, mapped(generator)):
            assert list(pool.map(run, range(24), [each] * 24)) == expected


@pytest.mark.parametrize(
    ("inputs", "settings", "message"),
    [
        ([[]], {}, "at least one token"),
        ([[0, 0]], {}, "all padding"),
        (None, {}, "input_ids is missing"),
        ([5, 6], {}, r"\[batch, length\]"),
        ([[5], [6, 7]], {}, "different lengths"),
        ("Hello", {}, "tokenizer"),
        ([[5.5]], {}, "expected integers"),
        ([[5, VOCABULARY]], {}, f"token id {VOCABULARY} is outside"),
        ([[-1]], {}, "token id -1 is outside"),
        ([[5] * 401], {}, "401 tokens, but the model's context is 400"),
        ([[5, 0]], {}, "padding_side"),
        ([[5, 6]], {"attention_mask": [[1]]}, "attention_mask: expected the shape"),
        ([[5, 6]], {"max_length": 2}, "max_length is 2"),
        ([[5]], {"max_new_tokens": 0}, "max_new_tokens: expected"),
        ([[5]], {"top_p": 1.5}, "top_p: expected"),
        ([[5]], {"temperature": float("nan")}, "temperature: expected"),
        ([[5]], {"do_sample": True, "temperature": 0}, "temperature: expected"),
        ([[5]], {"do_sample": True, "suppress_tokens": range(VOCABULARY)}, "no token is left"),
        ([[5]], {"num_return_sequences": 2}, "num_return_sequences: expected"),
        ([[5]], {"num_beams": 2, "streamer": Streamer()}, "streamer"),
        ([[5]], {"penalty_alpha": 0.6}, "'penalty_alpha'"),
        ([[5]], {"logits_processor": [print]}, "'logits_processor'"),
        ([[5]], {"language": "en"}, "'language'"),
        ([[5]], {"do_smaple": False}, "'do_smaple'"),
        ([[5]], {"past_key_values": transformers.DynamicCache()}, "new_cache"),
    ],
)
def test_bad_input_is_named_and_harms_nothing(inputs, settings, message):
    model, generator = compiled("llama")
    with pytest.raises(afterglow.Error, match=message):
        generator.generate(inputs, **settings)
    assert_same_tokens(model, generator, prompts([3]), max_new_tokens=3)


@pytest.mark.parametrize("beams", [1, 2])
def test_a_full_context_keeps_what_was_generated(beams):
    model, generator = compiled("gpt2")
    settings = prompts([397]) | {"num_beams": beams, "eos_token_id": None}
    with pytest.warns(afterglow.ContextWarning, match="400"):
        actual = generator.generate(**settings, max_new_tokens=50)
    assert actual.tolist() == model.generate(**settings, max_new_tokens=4).tolist()


def test_a_cache_is_for_one_sequence_of_one_generator():
    generator = compiled("llama")[1]
    with pytest.raises(afterglow.InputError, match="one sequence"):
        generator.generate([[5], [6]], cache=generator.new_cache())
    with pytest.raises(afterglow.InputError, match="another generator"):
        generator.generate([[5]], cache=compiled("gpt2")[1].new_cache())


def test_scoring_skips_padding():
    model, generator = compiled("gpt2")
    inputs = prompts([5, 2])
    logits = generator(**inputs).logits
    torch.testing.assert_close(
        logits[1:, 3:], model(inputs["input_ids"][1:, 3:]).logits, rtol=1e-4, atol=1e-4
    )
    assert not logits[1, :3].any()
