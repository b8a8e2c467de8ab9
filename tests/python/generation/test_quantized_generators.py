"""Generators in lower precisions."""

import io

import pytest
import torch
from generation_support import compiled, divergence, prompts, seeded

import afterglow


def saved(generator):
    file = io.BytesIO()
    generator.save(file)
    return file.getvalue()


def scored(family):
    inputs = prompts([60])
    return inputs | (
        {"decoder_input_ids": prompts([40], seed=1)["input_ids"]} if family == "bart" else {}
    )


@pytest.mark.parametrize(
    ("family", "precision", "most"),
    [
        ("llama", "int8", 0.003),
        ("llama", "int4", 0.25),
        ("gpt2", "int8", 0.003),
        ("mixtral", "int8", 0.03),
        ("bart", "int8", 0.003),
        ("llama", "bfloat16", 0.003),
        ("llama", "int8_weights", 0.003),
        ("llama", "int4_weights", 0.4),
    ],
)
def test_logits_stay_close_and_decoding_agrees_with_them(family, precision, most):
    model, generator = compiled(family, precision)
    inputs = scored(family)
    assert 0 < divergence(generator(**inputs).logits, model(**inputs).logits) < most
    products = [
        k for k in generator.explain().kernels if "matmul" in k.kind and " by " in k.schedule
    ]
    assert len(products) >= 9

    output = generator.generate(
        **inputs,
        min_new_tokens=8,
        max_new_tokens=8,
        return_dict_in_generate=True,
        output_logits=True,
    )
    whole = (
        inputs | {"decoder_input_ids": output.sequences}
        if family == "bart"
        else {"input_ids": output.sequences}
    )
    assert divergence(torch.stack(output.logits, 1), generator(**whole).logits[:, -9:-1]) < most / 4


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_every_target_follows_the_interpreter(precision, any_target):
    contents, inputs = saved(compiled("llama", precision)[1]), prompts([23])
    reference, generator = (afterglow.load(contents, backend=x) for x in ("interpreter", "cpu"))
    assert generator.explain().target == any_target
    assert divergence(generator(**inputs).logits, reference(**inputs).logits) < 1e-3


def test_a_tied_table_is_held_once_by_all_functions():
    model = seeded("bart", vocab_size=20000)
    generator = afterglow.compile_generator(model, precision="int8")
    assert len(saved(generator)) < 1.35 * model.num_parameters()
    for own in (generator, afterglow.load(saved(generator))):
        reports = [function.variants[0].report for function in own._native.module.functions]
        assert (
            sum(x.constant_bytes - x.shared_bytes for x in reports) < 1.35 * model.num_parameters()
        )
    with pytest.raises(IndexError, match="20000"):
        generator.generate([[20000]])


def test_the_head_need_not_be_the_widest_layer():
    model = seeded("llama", num_hidden_layers=1, intermediate_size=256)
    kernels = afterglow.compile_generator(model, precision="int4").explain().kernels
    bits = {k.result: k.schedule.split(",")[0][-1] for k in kernels if k.kind == "matmul"}
    assert (bits["f32[rows, 101]"], bits["f32[rows, 256]"]) == ("8", "4")


def test_calibration_spares_the_inputs_that_are_large():
    model = seeded("llama")
    for layer in model.model.layers:
        for norm in (layer.input_layernorm, layer.post_attention_layernorm):
            norm.weight.mul_(0.2)[::8] *= 15
    data = [prompts([50], seed=seed)["input_ids"] for seed in (1, 2, 3)]
    inputs = prompts([100, 100])
    plain, calibrated = (
        divergence(
            afterglow.compile_generator(model, precision="int4", calibration=x)(**inputs).logits,
            model(**inputs).logits,
        )
        for x in (None, data)
    )
    assert calibrated < 0.7 * plain


def test_calibration_is_cut_to_the_context_and_loses_its_padding():
    model, batch = seeded("llama", num_hidden_layers=1), prompts([450, 9])
    long, short = batch["input_ids"].tolist()
    whole, cut = (
        afterglow.compile_generator(model, precision="int4", calibration=x)([[5, 6, 7]]).logits
        for x in (batch, [long[:400], long[400:], short[-9:]])
    )
    assert (whole == cut).all()


def test_an_encoder_decoder_is_calibrated_on_its_own_continuations():
    model, inputs = seeded("bart"), scored("bart")
    generator = afterglow.compile_generator(
        model, precision="int8", calibration=[prompts([20, 9], False)]
    )
    assert divergence(generator(**inputs).logits, model(**inputs).logits) < 0.003
    assert saved(generator) != saved(compiled("bart", "int8")[1])


def test_float_layers():
    model = seeded("llama")
    generator = afterglow.compile_generator(
        model, precision="int4", float_layers=["model.layers.0", "lm_head"]
    )
    plain = {
        k.layers[0]
        for k in generator.explain().kernels
        if k.kind == "matmul" and " by " not in k.schedule
    }
    assert {name[:14] for name in plain} == {"model.layers.0", "lm_head"}
    with pytest.raises(afterglow.InputError, match="'nothing' names no"):
        afterglow.compile_generator(model, precision="int4", float_layers=["nothing"])


@pytest.mark.parametrize("precision", ["float32", "int8", "int4"])
def test_a_weight_that_is_not_finite_gives_an_error(precision):
    model = seeded("llama", num_hidden_layers=1)
    model.model.layers[0].mlp.up_proj.weight[3, 5] = torch.nan
    with pytest.raises(afterglow.Error, match="not finite"):
        afterglow.compile_generator(model, precision=precision).generate([[5]])
