"""Small seeded models of many families."""

import functools

import torch
import transformers

import afterglow

VOCABULARY = 101
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 400,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_GROUPED = _COMMON | {"num_key_value_heads": 2}
_WINDOWED = _GROUPED | {"sliding_window": 6, "head_dim": 16}
_EXPERTS = _GROUPED | {"num_experts_per_tok": 2}
_TOKENS = {key: value for key, value in _COMMON.items() if "token" in key or key == "vocab_size"}
_BART = _TOKENS | {
    "d_model": 64,
    "max_position_embeddings": 400,
    "decoder_start_token_id": 2,
    **{
        f"{side}_{key}": n
        for side in ("encoder", "decoder")
        for key, n in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 96))
    },
}

FAMILIES = {
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "qwen3": _GROUPED | {"head_dim": 24},
    "gemma": _GROUPED | {"head_dim": 16},
    "gemma2": _WINDOWED | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 16},
    "gemma3_text": _WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]},
    "mistral": _WINDOWED,
    "phi": _COMMON,
    "phi3": _GROUPED,
    "gpt_neox": _COMMON,
    "gpt2": _TOKENS | {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 400},
    "opt": _COMMON | {"ffn_dim": 96, "word_embed_proj_dim": 64},
    "bloom": _TOKENS | {"hidden_size": 64, "n_layer": 2, "n_head": 4},
    "mixtral": _EXPERTS | {"num_local_experts": 4},
    "qwen3_moe": _EXPERTS | {"num_experts": 4, "moe_intermediate_size": 32},
    "gpt_oss": _EXPERTS | _WINDOWED | {"num_local_experts": 4},
    "bart": _BART,
    "t5": _TOKENS
    | {
        "d_model": 64,
        "d_kv": 16,
        "d_ff": 96,
        "num_layers": 2,
        "num_heads": 4,
        "decoder_start_token_id": 0,
    },
}


def seeded(family, **changes):
    config = transformers.AutoConfig.for_model(family, **FAMILIES.get(family, {}) | changes)
    kind = (
        transformers.AutoModelForSeq2SeqLM
        if config.is_encoder_decoder
        else transformers.AutoModelForCausalLM
    )
    return with_seeded_weights(kind, config)


def with_seeded_weights(kind, config):
    """They are so large that every token depends on all before it."""
    torch.manual_seed(0)
    model = kind.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    for weight in model.parameters():
        weight += torch.randn_like(weight) * 0.15
    return model


@functools.cache
def compiled(family, precision="float32"):
    """The model, and its generator."""
    model = seeded(family)
    return model, afterglow.compile_generator(model, precision=precision)


def prompts(lengths, pads_left=True, seed=0):
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(3, VOCABULARY, (len(lengths), max(lengths)), generator=generator)
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    mask = mask.flip(1) if pads_left else mask
    return {"input_ids": ids * mask, "attention_mask": mask.long()}


def assert_same_tokens(model, generator, inputs, **settings):
    torch.manual_seed(1)
    expected = model.generate(**inputs, **settings)
    torch.manual_seed(1)
    actual = generator.generate(**inputs, **settings)
    assert actual.tolist() == expected.tolist(), (settings, actual, expected)
    return actual


def divergence(logits, exact):
    p, q = exact.log_softmax(-1), logits.log_softmax(-1)
    return float((p.exp() * (p - q)).sum(-1).mean())
