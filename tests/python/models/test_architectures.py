"""Architectures of many families, small and with seeded weights, with nothing left to PyTorch.

By default this takes every third. With --sweep it takes all, and also through torch.compile.
"""

import pickle

import pytest
import timm
import torch
import torchvision
import transformers as hf
from support import Net
from torch import nn
from torch.utils import _pytree as pytree

import afterglow
from benchmarks.models import TOLERANCE, relative_error


def image(size):
    return torch.randn(1, 3, size, size)


def from_timm(name, size, **options):
    return lambda: (timm.create_model(name, **options), (image(size),), {})


def from_torchvision(name, size=64, **options):
    return lambda: (torchvision.models.get_model(name, weights=None, **options), (image(size),), {})


def tokens(length=11):
    return torch.randint(3, 90, (2, length))


def text():
    mask = torch.ones(2, 11, dtype=torch.long)
    mask[1, 8:] = 0
    return {"input_ids": tokens(), "attention_mask": mask}


def translation():
    return {**text(), "decoder_input_ids": tokens(5)}


SMALL = {
    **dict.fromkeys(
        ("num_hidden_layers", "encoder_layers", "decoder_layers", "num_key_value_heads"), 2
    ),
    **dict.fromkeys(
        ("num_attention_heads", "encoder_attention_heads", "decoder_attention_heads"), 4
    ),
    **dict.fromkeys(("intermediate_size", "encoder_ffn_dim", "decoder_ffn_dim", "d_ff"), 48),
    "hidden_size": 32,
    "vocab_size": 99,
    "pad_token_id": 1,
    "use_cache": False,
}


def from_transformers(name, inputs=text, **options):
    def make():
        defaults = hf.AutoConfig.for_model(name)
        small = {key: value for key, value in SMALL.items() if hasattr(defaults, key)}
        return (
            hf.AutoModel.from_config(hf.AutoConfig.for_model(name, **small | options)),
            (),
            inputs(),
        )

    return make


def recurrent(layer):
    return lambda: (
        layer(9, 12, 2, batch_first=True, bidirectional=True),
        (torch.randn(2, 5, 9),),
        {},
    )


def recommender():
    def forward(m, dense, indices, offsets):
        features = torch.stack([m.bottom(dense), *(bag(indices, offsets) for bag in m.bags)], 1)
        rows, columns = torch.triu_indices(4, 4, 1)
        return m.top((features @ features.mT)[:, rows, columns]).sigmoid()

    bags = nn.ModuleList(nn.EmbeddingBag(50, 8, mode=mode) for mode in ("sum", "mean", "max"))
    model = Net(forward, bottom=nn.Linear(5, 8), bags=bags, top=nn.Linear(6, 1))
    return model, (torch.randn(3, 5), torch.randint(50, (9,)), torch.tensor([0, 4, 4])), {}


def pixels(size):
    return lambda: {"pixel_values": image(size)}


ARCHITECTURES = {
    "recommender": recommender,
    "gru": recurrent(nn.GRU),
    "vgg": from_timm("vgg11_bn", 32),
    "lstm": recurrent(nn.LSTM),
    "resnext": from_timm("resnext26ts", 64),
    "densenet": from_timm("densenet121", 64),
    "convnext": from_timm("convnextv2_atto", 64),
    "regnet": from_timm("regnety_002", 64),
    "nfnet": from_timm("nf_regnet_b0", 64),
    "ghostnet": from_timm("ghostnet_050", 64),
    "inception": from_timm("inception_v3", 96),
    "efficientnet_v2": from_timm("tf_efficientnetv2_b0", 65),
    "swin": from_timm("swin_tiny_patch4_window7_224", 112, img_size=112, depths=(2, 2, 1, 1)),
    "resnest": from_timm("resnest14d", 64),
    "mixer": from_timm("mixer_s32_224", 224),
    "mobilevit": from_timm("mobilevit_xxs", 64),
    "deit": from_timm("deit_tiny_distilled_patch16_224", 224, depth=2),
    "beit": from_timm("beit_base_patch16_224", 224, depth=1),
    "eva": from_timm("eva02_tiny_patch14_224", 224, depth=2),
    "maxvit": from_timm("maxvit_pico_rw_256", 256),
    "levit": from_timm("levit_128s", 224),
    "poolformer": from_timm("poolformer_s12", 64),
    "xcit": from_timm("xcit_nano_12_p16_224", 64, depth=2),
    "pvt": from_timm("pvt_v2_b0", 64),
    "shufflenet": from_torchvision("shufflenet_v2_x0_5"),
    "squeezenet": from_torchvision("squeezenet1_1"),
    "swin_v2": from_torchvision("swin_v2_t"),
    "lraspp": from_torchvision("lraspp_mobilenet_v3_large", weights_backbone=None),
    "deeplab": from_torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None),
    "fcn": from_torchvision("fcn_resnet50", weights_backbone=None),
    "t5": from_transformers("t5", translation),
    "roberta": from_transformers("roberta"),
    "distilbert": from_transformers("distilbert"),
    "llama": from_transformers("llama"),
    "albert": from_transformers("albert"),
    "mpnet": from_transformers("mpnet"),
    "whisper": from_transformers(
        "whisper",
        lambda: {"input_features": torch.randn(2, 80, 60), "decoder_input_ids": tokens(5)},
        max_source_positions=30,
    ),
    "deberta": from_transformers(
        "deberta-v2", relative_attention=True, pos_att_type=["p2c", "c2p"]
    ),
    "modernbert": from_transformers("modernbert"),
    "wav2vec2": from_transformers(
        "wav2vec2", lambda: {"input_values": torch.randn(1, 4000)}, conv_dim=(16,) * 7
    ),
    "gpt2": from_transformers("gpt2"),
    "qwen3": from_transformers("qwen3"),
    "bart": from_transformers("bart", translation),
    "gemma2": from_transformers("gemma2"),
    "gpt_neox": from_transformers("gpt_neox"),
    "opt": from_transformers("opt"),
    "bloom": from_transformers("bloom"),
    "clip_text": from_transformers("clip_text_model"),
    "dinov2": from_transformers("dinov2", pixels(56)),
    "segformer": lambda: (
        hf.SegformerForSemanticSegmentation(hf.SegformerConfig()),
        (),
        pixels(64)(),
    ),
}


def pytest_generate_tests(metafunc):
    sweep = metafunc.config.getoption("--sweep")
    metafunc.parametrize("name", list(ARCHITECTURES)[:: 1 if sweep else 3])
    metafunc.parametrize("route", ["afterglow.compile", "torch.compile"][: 2 if sweep else 1])


def enlivened(model):
    """Fresh norms are the identity and some weights are zero, which would hide mistakes."""
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            nn.init.uniform_(norm.weight, 0.5, 1.0)
            nn.init.uniform_(norm.running_mean, -0.1, 0.1)
    for parameter in model.parameters():
        if not parameter.any():
            nn.init.normal_(parameter, std=0.02)
    return model.eval()


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
def test_matches_eager(name, route):
    model, args, kwargs = ARCHITECTURES[name]()
    with torch.no_grad():
        expected = enlivened(model)(*args, **kwargs)
        if route == "torch.compile":
            torch._dynamo.reset()
            fast = torch.compile(model, backend="afterglow", options={"fallback": False})
        else:
            fast = afterglow.compile(model, args, kwargs, fallback=False)
        actual = fast(*args, **kwargs)
    assert type(actual) is type(expected)
    for ours, theirs in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
        assert relative_error(ours, theirs) <= TOLERANCE
    if route == "afterglow.compile":
        reloaded = pickle.loads(pickle.dumps(fast))(*args, **kwargs)
        torch.testing.assert_close(reloaded, actual, rtol=0, atol=0)
