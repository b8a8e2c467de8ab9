"""With --sweep: every family of transformers' language models is right, or is refused."""

import pytest
import torch
import transformers
from generation_support import VOCABULARY, assert_same_tokens, prompts, with_seeded_weights
from transformers.models.auto import modeling_auto

import afterglow

_NAMES_BY_VALUE = {
    VOCABULARY: "vocab_size decoder_vocab_size src_vocab_size tgt_vocab_size "
    "vocab_size_per_layer_input",
    400: "max_position_embeddings n_positions max_seq_len",
    96: "intermediate_size ffn_dim d_ff dff n_inner ffn_hidden_size encoder_ffn_dim "
    "decoder_ffn_dim intermediate_size_mlp dense_intermediate_size",
    64: "hidden_size d_model n_embd emb_dim embedding_size word_embed_proj_dim",
    32: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "global_head_dim q_lora_rank",
    16: "head_dim d_kv kv_channels kv_lora_rank qk_nope_head_dim v_head_dim",
    8: "hidden_size_per_layer_input rotary_dim attention_chunk_size qk_rope_head_dim",
    6: "sliding_window",
    4: "num_hidden_layers n_layer n_layers num_layers num_attention_heads n_head n_heads num_heads "
    "attention_heads encoder_attention_heads decoder_attention_heads num_experts "
    "num_local_experts n_routed_experts moe_num_experts",
    2: "encoder_layers decoder_layers num_decoder_layers num_encoder_layers num_key_value_heads "
    "num_experts_per_tok moe_k moe_topk n_group eos_token_id",
    1: "topk_group first_k_dense_replace bos_token_id decoder_start_token_id",
    0: "pad_token_id num_kv_shared_layers",
}
SMALL = {name: value for value, names in _NAMES_BY_VALUE.items() for name in names.split()}
CASES = [
    (family, kind)
    for kind, families in [
        ("AutoModelForCausalLM", modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
        ("AutoModelForSeq2SeqLM", modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES),
    ]
    for family in families
]
REFUSED = """
axk2 camembert cpmant data2vec-text deepseek_v32 deepseek_v4 encoder-decoder falcon_h1
falcon_mamba fsmt git glm_moe_dsa hy_v4 inkling_text jetmoe lara_mini led lfm3 longt5 mamba
minimax mpt nemotron_h nllb-moe olmo_hybrid openai-gpt pegasus_x prophetnet qwen3_5 qwen3_5_moe
qwen3_5_moe_text qwen3_5_text qwen3_next qwen4 qwen4_moe qwen4_moe_text qwen4_text recurrent_gemma
roberta roberta-prelayernorm rwkv switch_transformers xlm xlm-roberta xlm-roberta-xl xlnet
"""


def shrunk(usual):
    changes = {key: value for key, value in SMALL.items() if key in usual}
    if "kv_lora_rank" in usual:
        changes = {k: v for k, v in changes.items() if k != "head_dim"} | {"num_key_value_heads": 4}
    for key, part in usual.items():
        if isinstance(part, dict) and part.get("model_type"):
            changes[key] = shrunk(part) | {"model_type": part["model_type"]}
    return changes


def small_model(family, kind):
    usual = transformers.AutoConfig.for_model(family).to_dict()
    changes = shrunk(usual)
    if "Causal" in kind:
        roles = {"is_encoder_decoder": False, "is_decoder": True}
        changes |= {key: value for key, value in roles.items() if key in usual}
    config = transformers.AutoConfig.for_model(family, **changes)
    with torch.device("meta"):
        assert getattr(transformers, kind).from_config(config).num_parameters() < 5e7
    return with_seeded_weights(getattr(transformers, kind), config)


def pytest_generate_tests(metafunc):
    metafunc.parametrize(("family", "kind"), CASES if metafunc.config.getoption("--sweep") else [])


@pytest.mark.filterwarnings("ignore")
def test_family(family, kind):
    settings = {"max_new_tokens": 12, "max_length": None, "do_sample": False, "num_beams": 1}
    try:
        model = small_model(family, kind)
        batch = prompts([9, 4], pads_left=not model.config.is_encoder_decoder)
        model.generate(**batch, **settings)
    except Exception:  # noqa: BLE001 - each config checks its sizes in its own way
        pytest.skip("transformers does not run it at these sizes")
    try:
        generator = afterglow.compile_generator(model)
    except afterglow.UnsupportedError as error:
        assert family in REFUSED.split(), error  # noqa: PT017 - it need not be refused
        pytest.xfail(str(error))
    if generator.context_length == SMALL["sliding_window"]:
        assert_same_tokens(model, generator, prompts([3]), **settings | {"max_new_tokens": 4})
        return
    assert_same_tokens(model, generator, prompts([11]), **settings)
    if refuses_padding(generator, batch):
        batch = prompts([9, 9])
    assert_same_tokens(model, generator, batch, **settings)
    assert_same_tokens(model, generator, batch, **settings | {"num_beams": 3})


def refuses_padding(generator, batch):
    try:
        generator.generate(**batch, max_new_tokens=1)
    except afterglow.InputError as error:
        return "padding changes" in str(error)
    return False
