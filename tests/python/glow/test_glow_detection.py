"""The _caffe2 operators, against torchvision and against plain loops."""

import itertools
import math

import pytest
import torch
import torchvision
from glow_support import both_backends, check_routes
from support import assert_same

caffe2 = torch.ops._caffe2
ROIS = torch.tensor([[0, 1.0, 2, 17, 11], [1, -9, -3, 30, 8], [1, 4, 4, 4.5, 4.2]])


@both_backends
def test_batch_permutation(backend):
    x, order = torch.randn(4, 2, 3), torch.tensor([1, 3, 0, 2], dtype=torch.int32)
    assert_same(caffe2.BatchPermutation(X=x, indices=order), x[order])
    check_routes(
        lambda a, i: caffe2.BatchPermutation(a + a, i),
        x,
        order,
        backend=backend,
        fused=["_caffe2::BatchPermutation"],
    )
    with pytest.raises(IndexError):
        caffe2.BatchPermutation(x, order + 1)


@both_backends
@pytest.mark.parametrize(("ratio", "aligned"), [(0, False), (0, True), (2, True)])
def test_roi_align(ratio, aligned, backend):
    def align(x, rois, order="NCHW"):
        return caffe2.RoIAlign(
            x,
            rois,
            order=order,
            spatial_scale=0.5,
            pooled_h=3,
            pooled_w=2,
            sampling_ratio=ratio,
            aligned=aligned,
        )

    x = torch.randn(2, 5, 7, 9)
    expected = torchvision.ops.roi_align(x, ROIS, (3, 2), 0.5, ratio, aligned)
    assert_same(align(x, ROIS), expected)
    assert_same(align(x.permute(0, 2, 3, 1), ROIS, "NHWC"), expected.permute(0, 2, 3, 1))
    check_routes(align, x, ROIS, backend=backend, fused=["_caffe2::RoIAlign"])


def bilinear(image, y, x):
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return 0
    grid = torch.tensor([[[[x / (width - 1), y / (height - 1)]]]]) * 2 - 1
    return torch.nn.functional.grid_sample(
        image[None], grid, padding_mode="border", align_corners=True
    ).flatten()


def rotated_by_loops(features, rois, bins):
    result = torch.zeros(len(rois), features.shape[1], bins, bins)
    for r, (image, cx, cy, w, h, degrees) in enumerate(rois.tolist()):
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        down, across = math.ceil(h / bins), math.ceil(w / bins)
        for i, j in itertools.product(range(bins * down), range(bins * across)):
            v, u = h * ((i + 0.5) / (bins * down) - 0.5), w * ((j + 0.5) / (bins * across) - 0.5)
            sample = bilinear(
                features[int(image)], v * cos - u * sin + cy - 0.5, u * cos + v * sin + cx - 0.5
            )
            result[r, :, i // down, j // across] += sample / (down * across)
    return result


@both_backends
def test_roi_align_rotated(backend):
    def align(x, rois):
        return caffe2.RoIAlignRotated(x, rois, "NCHW", 1.0, 2, 2, 0, True)

    x, rois = (
        torch.randn(2, 3, 7, 9),
        torch.tensor([[1, 4.2, 3.1, 5, 3, 30], [0, 1, 6, 7.5, 2, -100]]),
    )
    assert_same(align(x, rois), rotated_by_loops(x, rois, 2))
    check_routes(align, x, rois, backend=backend, fused=["_caffe2::RoIAlignRotated"])


def decoded_by_loops(roi, delta, info, weights, rotated, one):
    scale = info[2]
    limits = [int(info[1] / scale + 0.5) - one, int(info[0] / scale + 0.5) - one]
    box = [value / scale for value in roi[:4]]
    result = [0.0] * 4
    angle = (roi[4] + math.degrees(delta[4]) + 90) % 180 - 90 if rotated else 0
    for axis in (0, 1):
        size = box[axis + 2] if rotated else box[axis + 2] - box[axis] + one
        centre = (box[axis] if rotated else box[axis] + size / 2) + delta[axis] / weights[
            axis
        ] * size
        size *= math.exp(min(delta[axis + 2] / weights[axis + 2], math.log(62.5)))
        start = centre - (size - one * rotated) / 2
        start, end = (max(min(x, limits[axis]), 0) for x in (start, start + size - one))
        if not rotated:
            result[axis::2] = start, end
        else:
            result[axis::2] = (
                ((start + end) / 2, end - start + one) if abs(angle) <= 20 else (centre, size)
            )
    return [value * scale for value in result] + [angle] * rotated


@both_backends
@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("one", [False, True])
def test_bbox_transform(rotated, one, backend):
    weights, info = [10.0, 10.0, 5.0, 5.0], torch.tensor([[20.0, 24, 1], [30, 28, 1.5], [9, 9, 1]])

    def transform(rois, deltas, info):
        return caffe2.BBoxTransform(
            rois, deltas, info, weights, True, rotated, True, -90, 90, 20.0, one
        )

    rois = torch.cat([ROIS, torch.tensor([[5.0], [80], [-30]])], 1) if rotated else ROIS
    deltas = torch.randn(3, 2, 4 + rotated) * 0.5
    expected = [
        [
            decoded_by_loops(roi[1:], delta, info[int(roi[0])].tolist(), weights, rotated, one)
            for delta in row
        ]
        for roi, row in zip(rois.tolist(), deltas.tolist(), strict=True)
    ]
    assert_same(
        transform(rois, deltas.flatten(1), info),
        (torch.tensor(expected).flatten(1), torch.tensor([1.0, 2, 0])),
    )
    check_routes(
        transform, rois, deltas.flatten(1), info, backend=backend, fused=["_caffe2::BBoxTransform"]
    )
