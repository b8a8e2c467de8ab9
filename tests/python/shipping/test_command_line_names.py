"""Hugging Face's and timm's models on the command line. Folders of tiny ones stand for names."""

import json
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from sentence_transformers import SentenceTransformer

import afterglow
from afterglow._cli.names import default_output, is_name

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "dog", "sat", "ran", "."]
TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}


def save_bert(kind, folder):
    config = transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=40, **TINY)
    model = kind(config).eval()
    tokenizer = transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)})
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.fixture
def tagger(command):
    return save_bert(transformers.BertForTokenClassification, "tagger-v1.5")


def test_a_text_model_keeps_its_head_and_its_sizes_vary(tagger, command):
    model, tokenizer = tagger
    assert command("compile tagger-v1.5")["output"] == "tagger-v1.5.afterglow"
    batch = tokenizer(["the cat sat", "dog", "the dog ran ."], padding=True, return_tensors="pt")
    np.savez("x.npz", **{name: x.int() for name, x in batch.items()})
    for source in ("tagger-v1.5.afterglow", "tagger-v1.5"):
        command(f"run {source} -i x.npz -o y.npz")
        expected = model(**batch).logits.detach()
        np.testing.assert_allclose(np.load("y.npz")["logits"], expected, atol=1e-5)
    assert command("bench tagger-v1.5.afterglow --seconds 0.01")["inputs"][0]["shape"] == [1, 40]


def test_text_calibrates_it(tagger, command):
    Path("texts.txt").write_text("\ufeffthe cat sat\r\n\r\nthe dog\tran .\r\n" + "cat " * 99)
    int8 = "tagger-v1.5 --precision int8 --calibration texts.txt"
    route = command(f"verify {int8}")["routes"][0]
    assert 1e-5 < route["error"] < 0.1
    assert command(f"bundle {int8} --size length=12")["inputs"][0]["shape"] == [1, 12]
    for cause, contents in [
        ("not text in UTF-8: invalid continuation byte in line 2", "a\ncafé b".encode("latin-1")),
        ("UTF-16", "the cat".encode("utf-16")),
        ("white space", b" \n"),
    ]:
        Path("texts.txt").write_bytes(contents)
        assert cause in command(f"compile {int8}", 1)["error"]
    assert "does not take" in command("bench tagger-v1.5 --size length=41", 1)["error"]


def test_sentences_are_pooled_if_their_library_is_there(command, monkeypatch):
    _, tokenizer = save_bert(transformers.BertModel, "bare")
    embedder = SentenceTransformer("bare")
    embedder.save("embedder", create_model_card=False)
    command("compile embedder")
    texts = ["the cat sat", "dog"]
    outputs = afterglow.load("embedder.afterglow")(
        tokenizer(texts, padding=True, return_tensors="np")
    )
    np.testing.assert_allclose(outputs["sentence_embedding"], embedder.encode(texts), atol=1e-5)

    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert command("explain embedder")["outputs"][0]["name"] == "last_hidden_state"
    assert "pip install sentence-transformers" in command.stderr


def test_a_timm_model_is_calibrated_on_images(command):
    model = timm.create_model("test_resnet").eval()
    timm.models._hub.save_for_hf(model, "net", safe_serialization=True)
    pixels = np.random.default_rng(0).integers(256, size=(50, 70, 4), dtype=np.uint8)
    Image.fromarray(pixels).save("a.png")
    assert command("compile net --precision int8 --calibration a.png")["error"] > 0
    x = torch.randn(2, 3, 64, 96)
    assert afterglow.load("net.afterglow")(x).shape == model(x).shape

    Path("b.png").write_bytes(Path("a.png").read_bytes()[:200])
    for file, cause in [("b.png", "truncated"), ("net/config.json", "JSON text, not an image")]:
        assert cause in command(f"compile net --precision int8 --calibration {file}", 1)["error"]


def test_a_generator_is_timed_and_explained(command):
    config = transformers.LlamaConfig(vocab_size=50, max_position_embeddings=64, **TINY)
    transformers.LlamaForCausalLM(config).save_pretrained("llama")
    command("compile llama")
    facts = command("bench llama.afterglow --seconds 0.01 --size new_tokens=4")
    assert facts["inputs"][0]["shape"] == [1, 32]
    assert min(facts["prompt_tokens_per_second"], facts["decode_tokens_per_second"]) > 0
    assert command("explain llama.afterglow")["generator"]["context_length"] == 64
    assert "use `chat`" in command("verify llama", 2)["error"]


def test_code_that_comes_with_a_model_is_never_run(command):
    Path("own").mkdir()
    Path("own/evil.py").write_text("open('ran', 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "evil.Config"}}
    Path("own/config.json").write_text(json.dumps(config))
    assert "never run" in command("compile own", 1)["error"]
    Path("own/modules.json").write_text(json.dumps([{"path": "", "type": "evil.Step"}]))
    assert "never run" in command("compile own", 1)["error"]
    assert not Path("ran").exists()


def test_a_folder_that_cannot_be_loaded(tagger, command, monkeypatch):
    weights = Path("tagger-v1.5/model.safetensors")
    for cause, contents in [
        ("truncated", weights.read_bytes()[:-99]),
        ("model.safetensors is a Git LFS pointer", b"version https://git-lfs.github.com/spec/v1"),
    ]:
        weights.write_bytes(contents)
        assert cause in command("compile tagger-v1.5", 1)["error"]
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install "torch-afterglow[models]"' in command("compile tagger-v1.5", 1)["error"]


def test_only_the_weights_that_matter_must_be_there(tagger, command):
    tagger[0].bert.save_pretrained("bare")  # which has no pooler
    assert [x["name"] for x in command("explain bare")["outputs"]] == ["last_hidden_state"]
    Path("tagger-v1.5/config.json").replace("bare/config.json")
    assert "needs: classifier.bias" in command("explain bare", 1)["error"]


def test_a_name_that_is_nowhere(command, monkeypatch):
    def download(*_):
        raise huggingface_hub.errors.LocalEntryNotFoundError("offline")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    Path("my-model").mkdir()
    assert command("bench my-modle", 1)["error"] == (
        "my-modle: No such file or directory, and Hugging Face cannot be reached; did you mean "
        "my-model?"
    )


@pytest.mark.parametrize("start", ["", "timm/", "hf-hub:timm/"])
def test_the_default_output_keeps_a_names_dots(start):
    assert is_name(f"{start}resnet18.a1_in1k")
    assert default_output(f"{start}resnet18.a1_in1k") == Path("resnet18.a1_in1k.afterglow")
