"""Results and temporaries whose sizes the data decides."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from programs_support import Net, R, check_calls, check_without_pytorch, routes
from support import assert_same
from torch import nn
from torch.export import Dim
from torchvision import ops

import afterglow


def counts(x):
    return (x * 2).long().clamp(0, 3)


def masked_write(x):
    y = x.clone()
    y[x > 0] = x[x > 0].cumsum(0)
    return y


SELECTIONS = {
    "nonzero": lambda x: (x > 0).nonzero(),
    "where": lambda x: torch.where(x > 0),
    "mask": lambda x: x[x > 0] * 2,
    "rows": lambda x: x[x[:, 0] > 0].softmax(1) @ torch.ones(3, 20),
    "twice": lambda x: (y := x[x > 0])[y < 1].exp(),
    "masked_select": lambda x: x.masked_select(x[:, :1] > 0).sum(),
    "masked write": masked_write,
    "joined": lambda x: torch.cat([x[x > 0], x[x < -1], x[:, 0]]),
    "repeat_interleave": lambda x: x.repeat_interleave(counts(x[:, 0]), 0),
    "unique": lambda x: counts(x).unique(return_inverse=True, return_counts=True),
    "unique with counts": lambda x: counts(x).unique(return_counts=True),
    "unique_consecutive": lambda x: counts(x[:, 0]).unique_consecutive(return_counts=True),
    "bincount": lambda x: counts(x).flatten().bincount(),
    "count": lambda x: (x[x > 0].shape[0], x.shape[0] * 2),
    "float": lambda x: (x[x > (t := x.sum().item()) * 0.1], x.sum() + t, x.long() * t),
    "float as a limit": lambda x: x.clamp(max=(t := x.sum().item())).masked_fill(x < 0, t),
    "float with half": lambda x: x.half() * x.sum().item(),
    "complex": lambda x: torch.complex(x, -x)[x > 0].abs(),
    "item": lambda x: torch.arange(counts(x).sum().item()) + 1,
    "float item": lambda x: x * (x.sum().item() + 1),
    "sorted": lambda x: x[x > 0].sort(descending=True).values[:2],
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_selections(name):
    calls = [(R(6, 3),), (R(6, 3) - 9,), (R(6, 3) + 9,), (R(40, 3),), (R(1, 3),), (R(0, 3),)]
    check_calls(SELECTIONS[name], calls, ({0: Dim("n")},))


@pytest.mark.parametrize("name", ["rows", "twice", "count", "item"])
def test_around_an_operator_that_falls_back(name):
    def model(x):
        y = x[x[:, 1] > -1]
        return SELECTIONS[name](torch.special.bessel_j0(y) - 0.8), y + 1

    with pytest.warns(afterglow.FallbackWarning):
        fast = afterglow.compile(model, (R(9, 3),))
    assert [blocker.op for blocker in fast.explain().fallbacks] == ["aten::special_bessel_j0"]
    for x in (R(9, 3), R(9, 3) - 9):
        assert_same(fast(x), model(x))


def test_a_failed_check_raises_and_writes_nothing():
    def write(m, x, position):
        start = position.item()
        torch._check(start >= 0)
        torch._check(start <= 6)
        m.cache.narrow(0, start, 2).copy_(x)
        return m.cache * 1

    for fast in routes(Net(write, cache=torch.zeros(8)), (R(2), torch.tensor(0))).values():
        with pytest.raises(afterglow.Error, match="6"):
            fast(R(2), torch.tensor(7))
        assert fast(torch.ones(2), torch.tensor(3)).tolist() == [0, 0, 0, 1, 1, 0, 0, 0]


def test_tokens_are_written_at_a_position_from_a_tensor():
    def write(m, x, position):
        start = position.item()
        m.cache[start : start + x.shape[0]] = x
        return m.cache * 1

    calls = [(R(n), torch.tensor(start)) for n, start in [(3, 0), (1, 3), (0, 4), (5, 4)]]
    check_calls(Net(write, cache=torch.zeros(9)), calls, ({0: Dim("n", max=9)}, None))


def boxes(n):
    corner = torch.rand(n, 2) * 30
    return torch.cat([corner, corner + torch.rand(n, 2) * 10 + 1], 1)


def test_calibration_skips_a_batch_that_selects_nothing():
    model = Net(lambda m, x: m.layer(x[x[:, 0, 0, 0] > 0]), layer=nn.Conv2d(16, 16, 1))
    x = R(6, 16, 4, 4)
    batches = [(x,), (-x.abs(),)]
    fast = afterglow.compile(model, (x,), precision="int8", calibration=batches, fallback=False)
    assert [layer.precision for layer in fast.explain().layers] == ["int8"]
    torch.testing.assert_close(fast(x), model(x), atol=0.1, rtol=0)


def test_suppression():
    def suppress(found, scores, classes):
        keep = scores > 0
        return ops.nms(found, scores, 0.3), ops.batched_nms(
            found[keep], scores[keep], classes[keep], 0.4
        )

    sizes = [(30, 0), (30, -9), (1, 9), (0, 0), (1100, 9)]
    calls = [(boxes(n), R(n) + shift, torch.randint(3, (n,))) for n, shift in sizes]
    check_calls(suppress, calls, ({0: Dim("n")},) * 3)


@pytest.mark.parametrize("ratio", [-1, 2])
@pytest.mark.parametrize("aligned", [False, True])
def test_roi_align(ratio, aligned):
    def pool(features, found):
        return ops.roi_align(features, [found, found[:2]], (2, 3), 0.5, ratio, aligned)

    calls = [(R(2, 5, 16, 12), boxes(n)) for n in (7, 3, 20)]
    check_calls(pool, calls, (None, {0: Dim("n", min=3)}))


def test_a_detector_from_image_to_boxes(tmp_path):
    def detect(m, image, threshold):
        features = m.backbone(image)
        (logits,), (offsets,) = m.head([features])
        scores = logits.flatten().sigmoid()
        found = m.anchors + offsets[0].flatten(1).T
        keep = scores > threshold
        found, scores = ops.clip_boxes_to_image(found[keep], (64, 64)), scores[keep]
        best = ops.nms(found, scores, 0.5)[:10]
        pooled = ops.roi_align(features, F.pad(found[best], (1, 0)), 2, 1 / 8)
        return found[best], scores[best], m.classes(pooled.flatten(1))

    backbone = nn.Sequential(*list(torchvision.models.resnet18().children())[:6])
    head = torchvision.models.detection.rpn.RPNHead(128, 1)
    model = Net(detect, backbone=backbone, head=head, anchors=boxes(64), classes=nn.Linear(512, 4))
    calls = [(R(1, 3, 64, 64), torch.tensor(threshold)) for threshold in (0.0, 1.0)]
    fast = check_calls(model, calls)["loaded"]
    assert [len(fast(*call)[0]) for call in calls] == [10, 0]
    for call in calls:
        check_without_pytorch(fast, call, tmp_path)
