"""`optimize` on what transformers, sentence-transformers, timm and torchvision make."""

import copy
import functools
import io
import json
import warnings

import pytest
import sentence_transformers
import timm
import torch
import torchvision
import transformers
from optimize_support import compiled, layers_in_pytorch
from PIL import Image
from sentence_transformers.sentence_transformer import modules
from support import assert_same, run_python, tiny_bert, tokens

import afterglow
from afterglow import FallbackWarning

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz"]
TEXTS = ["a", "t h e q u i c k b r o w n f o x", "", "d o g", "j u m p s o v e r"]


def tokenizer():
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    return transformers.BertTokenizer(vocab=vocabulary, model_max_length=32)


def folder_with(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def sentence_model(folder, pooling):
    layers = modules.Transformer(folder_with(tiny_bert(transformers.BertModel), folder))
    parts = [layers, modules.Pooling(32, pooling_mode=pooling), modules.Normalize()]
    return sentence_transformers.SentenceTransformer(modules=parts, device="cpu")


def saved(thing):
    afterglow.optimized(thing).save(file := io.BytesIO())
    return afterglow.load(file.getvalue())


def test_a_transformers_model():
    model = tiny_bert(transformers.BertModel)
    twin = copy.deepcopy(model)
    afterglow.optimize(model)
    for batch, length in [(1, 1), (3, 9), (1, 32), (4, 1)]:
        encoding = tokens(batch, length)
        expected = twin(**encoding)
        for actual in (
            compiled(model, **encoding),
            compiled(model, encoding, return_dict=True, output_attentions=False),
            compiled(model, encoding.input_ids, encoding.attention_mask, None),
        ):
            assert type(actual) is type(expected)
            assert_same(actual, expected)
    assert afterglow.optimized(model).compilations == 1
    encoding = tokens(2, 6)
    for options in ({"output_hidden_states": True}, {"return_dict": False}, {}):
        assert_same(compiled(model, **encoding, **options), twin(**encoding, **options))
    assert afterglow.optimized(model).compilations == 3
    with torch.enable_grad():  # the traces have left the model as it was
        assert len(model(**encoding, output_hidden_states=True).hidden_states) == 2
    with torch.no_grad(), pytest.raises(RuntimeError, match=r"size of (the )?tensor"):
        model(**tokens(1, 33))
    with torch.no_grad(), pytest.raises(IndexError):
        model(encoding.input_ids + 99, encoding.attention_mask)
    model.config.output_hidden_states = twin.config.output_hidden_states = True
    for options in ({}, {"output_hidden_states": False}):
        assert_same(compiled(model, **encoding, **options), twin(**encoding, **options))


@pytest.mark.parametrize("pooling", ["mean", "cls", "max"])
def test_a_sentence_transformer(pooling, tmp_path):
    model = sentence_model(tmp_path, pooling)
    expected = model.encode(TEXTS)
    by_token = model.encode(TEXTS, output_value="token_embeddings")
    everything = model.encode(TEXTS, output_value=None)
    assert afterglow.optimize(model) is model
    assert_same(compiled(model.encode, TEXTS[0]), expected[0])
    for size in (1, 2, 32):
        assert_same(compiled(model.encode, TEXTS, batch_size=size), expected)
    assert_same(compiled(model.encode, TEXTS, output_value="token_embeddings"), by_token)
    assert afterglow.optimized(model).compilations == 1
    assert afterglow.optimized(model).profile(TEXTS).seconds > 0

    afterglow.optimized(model).save(tmp_path / "model.afterglow")
    encoding = {
        k: x.tolist() for k, x in tokenizer()(TEXTS, padding=True, return_tensors="np").items()
    }
    printed = run_python(f"""
        import sys, numpy, afterglow
        model = afterglow.load({str(tmp_path / "model.afterglow")!r})
        outputs = model({{k: numpy.array(x) for k, x in {encoding}.items()}})
        print(outputs["sentence_embedding"].tolist())
        assert "torch" not in sys.modules""")
    assert_same(torch.tensor(json.loads(printed)), torch.from_numpy(expected))
    # This shows the rows for padding too.
    for ours, theirs in zip(
        compiled(model.encode, TEXTS, output_value=None), everything, strict=True
    ):
        assert_same(ours["token_embeddings"], theirs["token_embeddings"])


def test_a_new_prompt_is_no_change_to_the_model(tmp_path):
    model = sentence_model(tmp_path, "mean")
    expected = model.encode(TEXTS), model.encode([f"r {text}" for text in TEXTS])
    compiled(afterglow.optimize(model).encode, TEXTS)
    compiled(model.encode, TEXTS, prompt="q ")
    afterglow.optimized(model).free_weights()
    assert_same(compiled(model.encode, TEXTS, prompt="r "), expected[1])
    assert_same(compiled(model.encode, TEXTS), expected[0])


def test_a_cross_encoder_in_float32_and_calibrated_on_pairs(tmp_path):
    bert = tiny_bert(
        transformers.BertForSequenceClassification, num_labels=1, initializer_range=0.2
    )
    model = sentence_transformers.CrossEncoder(folder_with(bert, tmp_path), device="cpu")
    pairs = [(a, b) for a in TEXTS[:2] for b in TEXTS]
    expected = model.predict(pairs)
    assert_same(compiled(afterglow.optimize(model).predict, pairs), expected)
    with pytest.raises(afterglow.InputError, match="pairs of texts"):
        afterglow.optimize(model, precision="int8", calibration=TEXTS)
    afterglow.optimize(model, precision="int8", calibration=pairs)
    torch.testing.assert_close(compiled(model.predict, pairs), expected, rtol=0, atol=0.03)
    assert {x.precision for x in afterglow.optimized(model).explain().layers} == {"int8"}


def test_sentences_calibrate_a_bare_model_and_a_metric_measures_it(tmp_path):
    model = transformers.AutoModel.from_pretrained(
        folder_with(tiny_bert(transformers.BertModel), tmp_path)
    )
    seen = []

    def metric(actual, exact):
        seen.append(exact.last_hidden_state.shape[1])
        return 0.125 if (actual.pooler_output - exact.pooler_output).abs().max() < 0.1 else 1.0

    afterglow.optimize(model, "int8", TEXTS, metric=metric)
    compiled(model, **tokenizer()(TEXTS, padding=True, return_tensors="pt"))
    assert afterglow.optimized(model).explain().error == 0.125
    assert seen == [len(text.split()) + 2 for text in TEXTS]


def scores_of(results):
    return torch.tensor(
        [float(x["score"]) for own in results for x in (own if isinstance(own, list) else [own])]
    )


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        ("ner", "BertForTokenClassification"),
        ("text-classification", "BertForSequenceClassification"),
    ],
)
def test_a_pipeline(task, kind):
    bert = tiny_bert(getattr(transformers, kind), initializer_range=0.2)
    twin, texts = copy.deepcopy(bert), [text for text in TEXTS if text]
    pipeline = transformers.pipeline(task, model=bert, tokenizer=tokenizer(), device="cpu")
    expected = scores_of(pipeline(texts))
    assert afterglow.optimize(pipeline) is pipeline
    for size in (1, 3):
        assert_same(scores_of(compiled(pipeline, texts, batch_size=size)), expected)
    assert afterglow.optimized(pipeline).compilations == 1
    encoding = tokens(3, 8)  # a call of the model itself gets the rows for padding too
    assert_same(compiled(pipeline.model, encoding), twin(**encoding))
    assert_same(saved(pipeline)(encoding), twin(**encoding))
    afterglow.optimized(pipeline).undo()
    assert "forward" not in vars(pipeline) | vars(bert)


def tiny_llama():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=31, num_hidden_layers=1, initializer_range=0.3, **sizes
    )
    return transformers.LlamaForCausalLM(config).eval()


def test_generate_goes_to_the_generator():
    model = tiny_llama()
    twin, ids = copy.deepcopy(model), torch.tensor([[5, 9, 7]])
    optimization = afterglow.optimized(afterglow.optimize(model))
    for options in ({}, {"num_beams": 2, "return_dict_in_generate": True}):
        actual = compiled(model.generate, ids, max_new_tokens=6, **options)
        expected = twin.generate(ids, max_new_tokens=6, **options)
        assert type(actual) is type(expected)
        assert torch.equal(actual[0], expected[0])
    assert optimization.compilations == 1
    assert torch.equal(
        saved(model).generate(ids, max_new_tokens=6), twin.generate(ids, max_new_tokens=6)
    )

    options = {"max_new_tokens": 4, "logits_processor": [lambda _, scores: -scores]}
    with pytest.warns(FallbackWarning, match="logits_processor"):
        assert torch.equal(model.generate(ids, **options), twin.generate(ids, **options))
    for each in (model, twin):
        each.generation_config.max_new_tokens = 3
        with torch.no_grad():
            each.lm_head.weight.neg_()
    assert torch.equal(saved(model).generate(ids), twin.generate(ids))
    assert torch.equal(compiled(model.generate, ids), twin.generate(ids))


def negating_hook(model):
    def negate(_module, _args, outputs):
        outputs.logits.neg_()

    model.register_forward_hook(negate)


def shifting_inputs(model):
    plain = model.prepare_inputs_for_generation
    model.prepare_inputs_for_generation = functools.wraps(plain)(
        lambda ids, **kwargs: plain((ids + 1) % 31, **kwargs)
    )


def reversing_subclass(model):
    class Reversing(type(model)):
        def generate(self, *args, **kwargs):
            return super().generate(*args, **kwargs).flip(1)

    model.__class__ = Reversing


@pytest.mark.parametrize("change", [negating_hook, shifting_inputs, reversing_subclass])
def test_a_model_that_generates_in_its_own_way_is_left_to_it(change):
    model, ids = tiny_llama(), torch.tensor([[5, 9, 7]])
    plain = model.generate(ids, max_new_tokens=4)
    change(model)
    expected = model.generate(ids, max_new_tokens=4)
    assert not torch.equal(expected, plain)
    with pytest.warns(FallbackWarning, match="has a hook|has its own"):
        assert torch.equal(afterglow.optimize(model).generate(ids, max_new_tokens=4), expected)


def test_forward_returns_a_cache_that_pytorch_can_go_on_with():
    model = tiny_llama()
    twin, ids = copy.deepcopy(model), torch.tensor([[5, 9, 7]])
    actual, expected = compiled(afterglow.optimize(model), ids), twin(ids)
    assert_same(actual.logits, expected.logits)
    assert type(actual.past_key_values) is type(expected.past_key_values)
    with torch.no_grad():
        steps = [
            m(ids[:, :1], None, None, x.past_key_values)
            for m, x in ((model, actual), (twin, expected))
        ]
    assert_same(steps[0].logits, steps[1].logits)
    assert afterglow.optimized(model).compilations == 1


def test_a_pipeline_that_generates():
    model = tiny_llama()
    pipeline = transformers.pipeline(
        "text-generation", model=model, tokenizer=tokenizer(), device="cpu"
    )
    options = {"max_new_tokens": 5, "do_sample": False}
    expected = pipeline("d o g", **options)
    assert compiled(afterglow.optimize(pipeline), "d o g", **options) == expected
    assert saved(pipeline).tokenizer.decode([5]) == "a"
    with pytest.raises(afterglow.UnsupportedError, match="generate has no profile"):
        afterglow.optimized(pipeline).profile("d o g", **options)


def test_a_timm_model_and_images_to_calibrate_on():
    model = timm.create_model("test_resnet").eval()
    twin = copy.deepcopy(model)
    afterglow.optimize(model)
    for shape in [(1, 3, 64, 64), (3, 3, 48, 81)]:
        x = torch.randn(shape)
        assert_same(compiled(model, x), twin(x))
        assert_same(compiled(model.forward_features, x), twin.forward_features(x))
    assert afterglow.optimized(model).compilations == 2
    assert_same(saved(model)(x), twin.forward_features(x))
    images = [Image.fromarray(torch.randint(256, (50, 70, 3), dtype=torch.uint8).numpy())] * 2
    with warnings.catch_warnings(action="ignore", category=afterglow.PrecisionWarning):
        compiled(afterglow.optimize(model, "int8", images), x)
    assert "needs calibration" not in {
        x.remark for x in afterglow.optimized(model).explain().layers
    }


def test_a_torchvision_detector_is_compiled_in_parts():
    detection = torchvision.models.detection
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, stride=4), torch.nn.ReLU())
    backbone.out_channels = 8
    model = detection.FasterRCNN(
        backbone,
        num_classes=3,
        min_size=64,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32),), ((1.0,),)),
        rpn_post_nms_top_n_test=5,
    ).eval()
    twin = copy.deepcopy(model)
    with torch.no_grad(), pytest.warns(FallbackWarning, match="submodule by submodule") as caught:
        afterglow.optimize(model)([torch.rand(3, 64, 80)])
    assert len(caught) == 1
    count = afterglow.optimized(model).compilations
    images = [torch.rand(3, 100, 70), torch.rand(3, 50, 50)]
    with torch.no_grad():
        assert_same(model(images), twin(images))
    assert not layers_in_pytorch(lambda: model(images))
    assert afterglow.optimized(model).compilations == count
