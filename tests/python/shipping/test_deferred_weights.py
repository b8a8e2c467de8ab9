"""Models on the meta device."""

import json
import weakref

import pytest
import torch
import transformers
from safetensors.torch import save_file
from support import Net, assert_same
from torch import nn

import afterglow
import torch_glow


def build():
    def forward(m, ids):
        x = m.embedding(ids)
        return m.head(m.b(m.norm(m.a(x)).relu()) + torch.arange(96, device=x.device))

    model = Net(
        forward,
        embedding=nn.Embedding(200, 96),
        a=nn.Linear(96, 96),
        norm=nn.BatchNorm1d(96),
        b=nn.Linear(96, 96),
        head=nn.Linear(96, 200),
    )
    model.head.weight = model.embedding.weight
    return model


@pytest.fixture
def models():
    with torch.device("meta"):
        empty = build()
    return build(), empty, torch.randint(200, (5,))


def test_from_a_safetensors_file(models, tmp_path):
    real, empty, ids = models
    save_file(
        {k: v for k, v in real.state_dict().items() if k != "embedding.weight"},
        tmp_path / "w.safetensors",
    )
    for weights in (tmp_path / "w.safetensors", str(tmp_path)):
        fast = afterglow.compile(empty, (ids,), weights=weights, fallback=False)
        torch.testing.assert_close(fast(ids), real(ids), rtol=1e-4, atol=1e-3)
    assert all(parameter.is_meta for parameter in empty.parameters())


def test_large_weights_come_one_at_a_time():
    real = nn.Sequential(*(nn.Linear(128, 128) for _ in range(6))).eval()
    with torch.device("meta"):
        empty = nn.Sequential(*(nn.Linear(128, 128) for _ in range(6))).eval()
    alive, most = [], 0

    def load(name):
        nonlocal most
        array = real.state_dict()[name].numpy().copy()
        alive.append(weakref.ref(array))
        most = max(most, sum(ref() is not None and ref().ndim == 2 for ref in alive))
        return torch.from_numpy(array)

    x = torch.randn(2, 128)
    assert_same(afterglow.compile(empty, (x,), weights=load, fallback=False)(x), real(x))
    assert (len(alive), most) == (12, 1)


def test_missing_and_wrong_weights_are_named(models):
    real, empty, ids = models
    with pytest.raises(RuntimeError, match=r"'embedding\.weight' is on the meta device"):
        afterglow.compile(empty, (ids,))
    with pytest.raises(RuntimeError, match=r"'embedding\.weight' is on the meta device"):
        torch_glow.lower(empty, (ids,), "CPU")
    for change, message in [(None, "is missing"), (torch.ones(3), r"expected .*\[96, 96\]")]:
        with pytest.raises(RuntimeError, match=rf"'b\.weight'.* {message}"):
            afterglow.compile(empty, (ids,), weights={**real.state_dict(), "b.weight": change}.get)
    with pytest.raises(ValueError, match="meta device"):
        afterglow.compile(real, (ids,), weights=real.state_dict())


def write_folder(folder, files):
    """A number stands for a layer's weights that are filled with it, and a dict for an index."""
    for name, content in files.items():
        if isinstance(content, int):
            tensors = {"weight": torch.ones(1, 1) * content, "bias": torch.ones(1) * content}
            save_file(tensors, folder / name)
        elif isinstance(content, tuple):
            save_file(dict([content]), folder / name)
        elif isinstance(content, dict):
            (folder / name).write_text(json.dumps({"weight_map": content}))
        else:
            (folder / name).write_bytes(content)


def weight_plus_bias(weights):
    layer, x = nn.Linear(1, 1, device="meta").eval(), torch.ones(1)
    return afterglow.compile(layer, (x,), weights=weights, fallback=False)(x).item()


def index_of(shard):
    return {"weight": shard, "bias": shard}


INDEX = "model.safetensors.index.json"
SHARD = "model-00001-of-00001.safetensors"
APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    "files",
    [
        {SHARD: 1, "model-00002-of-00002.safetensors": 7, INDEX: index_of(SHARD)},
        {SHARD: 1, "model.safetensors": 7, INDEX: index_of(SHARD)},
        {"model.safetensors": 1, INDEX: index_of(SHARD)},
        {"model.safetensors": 1, "model_ema.safetensors": 7, "model.fp16.safetensors": 7},
        {"model.safetensors": 1, "._model.safetensors": APPLE_DOUBLE},
        {
            SHARD: 1,
            INDEX: index_of(SHARD),
            "half.safetensors": 7,
            "model.safetensors.index.fp16.json": index_of("half.safetensors"),
        },
        {"a.safetensors": ("weight", torch.ones(1, 1)), "b.safetensors": ("bias", torch.ones(1))},
    ],
)
def test_a_folder_gives_the_models_own_weights(files, tmp_path):
    write_folder(tmp_path, files)
    assert weight_plus_bias(tmp_path) == 2
    if SHARD in files:
        assert weight_plus_bias(tmp_path / INDEX) == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.safetensors": 1, "b.safetensors": 7}, "both a.safetensors and b.safetensors"),
        ({"model.safetensors": 1, SHARD: 7}, "no index chooses"),
        ({"a.safetensors.index.json": {}, "b.safetensors.index.json": {}}, "several indexes"),
        ({"old.safetensors": 7, INDEX: index_of(SHARD)}, "which is not there"),
        ({SHARD: ("bias", torch.ones(1)), INDEX: index_of(SHARD)}, "does not hold it"),
        ({SHARD: 1, INDEX: b"[]"}, "not an index"),
        ({"model.safetensors": LFS_POINTER}, "git lfs pull"),
    ],
)
def test_a_doubtful_folder_is_refused(files, message, tmp_path):
    write_folder(tmp_path, files)
    with pytest.raises((afterglow.Error, FileNotFoundError), match=message):
        weight_plus_bias(tmp_path)


def test_float8_weights_do_not_lose_their_scales(tmp_path):
    plain = {"weight": torch.ones(1, 1).to(torch.float8_e4m3fn), "bias": torch.ones(1)}
    scaled = plain | {"weight_scale_inv": torch.tensor(0.25)}
    save_file(scaled, tmp_path / "model.safetensors")
    assert weight_plus_bias(plain) == 2
    for weights in (tmp_path, scaled, scaled.get):
        with pytest.raises(afterglow.Error, match=r"'weight' is torch\.float8.*scales"):
            weight_plus_bias(weights)


SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def test_vit_from_the_folder_that_transformers_saved(tmp_path):
    config = transformers.ViTConfig(**SMALL, intermediate_size=8, image_size=8, patch_size=4)
    real, x = transformers.ViTForImageClassification(config).eval(), torch.randn(1, 3, 8, 8)
    real.save_pretrained(tmp_path, max_shard_size="4kB")
    with torch.device("meta"):
        empty = transformers.ViTForImageClassification(config).eval()
    assert_same(
        afterglow.compile(empty, (x,), weights=tmp_path, fallback=False)(x).logits, real(x).logits
    )


def test_gpt2_in_a_wrapper_from_keys_without_a_prefix(tmp_path):
    config = transformers.GPT2Config(**SMALL, vocab_size=30, use_cache=False)
    real, ids = transformers.GPT2LMHeadModel(config).eval(), torch.randint(30, (1, 4))
    save_file(real.transformer.state_dict(), tmp_path / "model.safetensors")
    with torch.device("meta"):
        empty = Net(lambda m, x: m.inner(x).logits, inner=transformers.GPT2LMHeadModel(config))
    fast = afterglow.compile(empty, (ids,), weights=tmp_path, fallback=False)
    assert_same(fast(ids), real(ids).logits)


def test_stacked_experts_and_buffers_that_no_checkpoint_holds(tmp_path):
    config = transformers.MixtralConfig(
        **SMALL, num_key_value_heads=2, intermediate_size=8, vocab_size=30, num_local_experts=11
    )
    real = transformers.MixtralForCausalLM(config)
    real.save_pretrained(tmp_path)
    with torch.device("meta"):
        empty = transformers.MixtralForCausalLM(config)

    def tensors(module):
        return {k: v * 1 for k, v in (*module.named_parameters(), *module.named_buffers())}

    reader = Net(lambda m: tensors(m.inner), inner=empty)
    assert_same(afterglow.compile(reader, (), weights=tmp_path)(), tensors(real))
