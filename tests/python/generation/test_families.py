"""Any family of transformers' models gives its own tokens, or is refused with the reason."""

import copy

import pytest
import torch
from generation_support import FAMILIES, assert_same_tokens, compiled, prompts, seeded

import afterglow


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_and_beam_search(family):
    model, generator = compiled(family)
    batch = prompts([9, 1, 20], pads_left=not model.config.is_encoder_decoder)
    assert_same_tokens(model, generator, batch, max_new_tokens=12)
    assert_same_tokens(model, generator, batch, max_new_tokens=8, num_beams=3)
    assert_same_tokens(model, generator, prompts([1]), max_new_tokens=3)

    long = prompts([300])  # more than one call of prefill, and one block of keys
    if model.config.is_encoder_decoder:
        long["decoder_input_ids"] = prompts([270], seed=1)["input_ids"]
    torch.testing.assert_close(generator(**long).logits, model(**long).logits, rtol=1e-3, atol=2e-3)
    assert_same_tokens(model, generator, long, max_new_tokens=4)


def test_padding_on_an_encoders_left_keeps_its_positions():
    assert_same_tokens(*compiled("bart"), prompts([4, 11]), max_new_tokens=8)


def test_padding_is_refused_where_it_would_take_positions():
    model = seeded("trocr", **FAMILIES["bart"])
    generator = afterglow.compile_generator(model)
    assert_same_tokens(model, generator, prompts([7, 7]), max_new_tokens=8)
    with pytest.raises(afterglow.InputError, match="padding changes"):
        generator.generate(**prompts([7, 4]))


def test_attention_reads_the_cache_where_it_lies():
    kernels = compiled("gemma2")[1].explain("prefill").kernels
    assert sum("skipping hidden keys" in kernel.schedule for kernel in kernels) == 2
    for function in ("prefill", "decode"):
        for kernel in compiled("llama")[1].explain(function).kernels:
            assert kernel.kind == "attention" or "keys," not in kernel.result
            assert kernel.kind == "scatter" or "capacity" not in kernel.result


def test_experts_are_read_where_they_lie():
    kernels = compiled("mixtral")[1].explain().kernels
    assert sum(kernel.kind == "batched matmul" for kernel in kernels) == 4
    assert not [
        kernel for kernel in kernels if kernel.kind == "gather" and "experts" in str(kernel.layers)
    ]


def test_the_model_is_left_as_it_was_and_its_weights_are_copied():
    model = seeded("llama").bfloat16().train()
    before = copy.deepcopy(model).float().eval()
    generator = afterglow.compile_generator(model)
    assert (model.dtype, model.training, model.config._attn_implementation) == (
        torch.bfloat16,
        True,
        "eager",
    )
    model.lm_head.weight.zero_()
    assert_same_tokens(before, generator, prompts([7]), max_new_tokens=8)


def test_frequencies_that_change_with_the_length_limit_the_context():
    factors = {"short_factor": [1.5] * 8, "long_factor": [4.0] * 8}
    rope = {"rope_type": "longrope", "original_max_position_embeddings": 50, **factors}
    model = seeded("phi3", rope_parameters=rope, original_max_position_embeddings=50)
    model(**prompts([60]))  # which leaves the long ones in it
    generator = afterglow.compile_generator(model)
    assert generator.context_length == 50
    assert_same_tokens(model, generator, prompts([30]), max_new_tokens=8)


def test_a_window_without_a_mask_limits_the_context():
    assert afterglow.compile_generator(seeded("llama", sliding_window=30)).context_length == 30


def test_a_branch_on_the_length_limits_the_context():
    model = seeded("doge", **FAMILIES["llama"], keep_window_size=399)
    assert afterglow.compile_generator(model).context_length == 399


_SMALL = {"vocab_size": 50, "hidden_size": 32}


@pytest.mark.parametrize(
    ("family", "config", "reason"),
    [
        ("mamba", _SMALL | {"num_hidden_layers": 1}, "keys and values"),
        (
            "gpt_neo",
            _SMALL
            | {
                "num_layers": 1,
                "num_heads": 2,
                "attention_types": [[["local"], 1]],
                "window_size": 1500,
            },
            "token by token",
        ),
    ],
)
def test_a_family_is_refused_with_the_reason(family, config, reason):
    with pytest.raises(afterglow.UnsupportedError, match=f"ForCausalLM cannot be.*{reason}"):
        afterglow.compile_generator(seeded(family, **config))


def test_what_cannot_generate_is_refused():
    with pytest.raises(TypeError, match="got LlamaModel"):
        afterglow.compile_generator(seeded("llama").model)
