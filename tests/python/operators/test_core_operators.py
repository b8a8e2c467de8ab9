"""The Core ATen operators that PyTorch's samples reach only through others, called directly."""

import pytest
import torch
from support import Net, check

import afterglow

aten = torch.ops.aten


def statistics(x):
    return x.new_zeros(4), x.new_ones(4)


def layer_norm_backward(x):
    weight = x[0, 0, 0] + 1
    _, mean, scale = aten.native_layer_norm(x, [6], weight, weight, 1e-5)
    return aten.native_layer_norm_backward(x.cos(), x, [6], mean, scale, weight, weight, [True] * 3)


def group_norm_backward(x):
    weight = x[0, :, 0, 0] + 1
    _, mean, scale = aten.native_group_norm(x, weight, weight, 2, 4, 30, 2, 1e-5)
    return aten.native_group_norm_backward(x.cos(), x, mean, scale, weight, 2, 4, 30, 2, [True] * 3)


def max_pool_backward(x):
    y, indices = aten.max_pool2d_with_indices(x, [2, 2], [1, 2])
    return aten.max_pool2d_with_indices_backward(
        y, x, [2, 2], [1, 2], [0, 0], [1, 1], False, indices
    )


def convolution_backward(x):
    weight = x[:, :, :2, :3].contiguous()
    geometry = ([1, 2], [1, 0], [1, 1], False, [0, 0], 1)
    y = aten.convolution(x, weight, None, *geometry)
    return aten.convolution_backward(y.tanh(), x, weight, [2], *geometry, [True] * 3)


def rows():
    return torch.tensor([1, 0, 1, 3, 2])


def offsets():
    return torch.tensor([0, 2, 2, 5])


CALLS = {
    "_adaptive_avg_pool2d_backward": lambda x: aten._adaptive_avg_pool2d_backward(
        x[..., :3, :4], x
    ),
    "_adaptive_avg_pool3d": lambda x: aten._adaptive_avg_pool3d(x.float(), [3, 2, 4]),
    "_cdist_forward": lambda x: aten._cdist_forward(x.float(), x[:, :1].float(), 3.0, None),
    "_embedding_bag.columns": lambda x: aten._embedding_bag(x[0, 0].T, rows(), offsets())[0],
    "_native_batch_norm_legit": lambda x: aten._native_batch_norm_legit(
        x, None, None, *statistics(x), True, 0.1, 1e-5
    ),
    "_native_batch_norm_legit.no_stats": lambda x: aten._native_batch_norm_legit(
        x, None, None, True, 0.1, 1e-5
    ),
    "_pdist_forward": lambda x: aten._pdist_forward(x[0, 0].float(), 1.0),
    "arange": lambda x: (
        torch.arange(False, True, True, dtype=x.dtype)
        + torch.arange(-1.5, 7, 1.5, dtype=torch.int32)
        + x
    ),
    "as_strided": lambda x: (
        aten.as_strided(x, [3, 3], [2, 5], 4) + aten.as_strided(x.exp(), [3], [7])
    ),
    "avg_pool2d_backward": lambda x: aten.avg_pool2d_backward(
        x[..., :2, :3], x, [2, 2], [], [0, 0], False, True, 3
    ),
    "col2im": lambda x: aten.col2im(x[0, :, 0], [3, 4], [2, 2], [1, 1], [0, 0], [1, 1]),
    "convolution_backward": convolution_backward,
    "embedding_dense_backward": lambda x: aten.embedding_dense_backward(
        x[0, 0], rows(), 5, 3, True
    ),
    "empty_strided": lambda x: aten.empty_strided([5, 6], [1, 5]).copy_(x[0, 0]),
    "grid_sampler_2d": lambda x: aten.grid_sampler_2d(x.float(), x[..., :2].float(), 0, 1, False),
    "max_pool2d_with_indices_backward": max_pool_backward,
    "max_pool3d_with_indices": lambda x: aten.max_pool3d_with_indices(x, [2, 2, 3]),
    "native_dropout": lambda x: aten.native_dropout(x, 0.5, False),
    "native_group_norm_backward": group_norm_backward,
    "native_layer_norm_backward": layer_norm_backward,
    "resize_": lambda x: aten.resize_(x + 1, [7, 3]) * 2,
    "sym_stride": lambda x: (
        x * aten.sym_stride(x, 1) + aten.sym_storage_offset(x[1]) + aten.sym_numel(x)
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", CALLS)
def test_is_native(name, dtype):
    check(Net(CALLS[name]), torch.randn(2, 4, 5, 6, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize(("has_last", "padding"), [(False, -1), (True, -1), (False, 1)])
def test_embedding_bag_gives_what_its_gradient_needs(dtype, mode, has_last, padding):
    def bags(x):
        return aten._embedding_bag(
            x, rows(), offsets(), False, mode, False, None, has_last, padding
        )

    check(Net(bags), torch.randint(3, (4, 7)).to(dtype))


def masks(*counts):
    return [torch.randperm(size) < count for size, count in zip((4, 5), counts, strict=False)]


MIXED_INDICES = {
    "one_value": (lambda a, b: (a, None, torch.tensor([2])), (3, 0), ()),
    "no_place": (lambda a, b: (a, torch.tensor([-1])), (0, 0), (6,)),
    "a_value_for_each": (lambda a, b: (a, torch.tensor(1)), (3, 0), (3, 6)),
    "an_index_for_each": (lambda a, b: (None, b, torch.tensor([5, 0])), (0, 2), (4, 1)),
    "a_grid": (lambda a, b: (torch.tensor([[3], [0]]), b), (0, 4), (2, 1, 6)),
    "one_place_for_all": (lambda a, b: (a, torch.tensor([4, 0, 2, 1, 3])), (1, 0), (5, 1)),
    "two_masks": (lambda a, b: (a, b), (2, 2), (1,)),
    "two_masks_that_broadcast": (lambda a, b: (a, b), (1, 5), (6,)),
    "a_matrix": (lambda a, b: (a[:, None] & b, torch.tensor([1])), (2, 3), (6,)),
}


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("name", MIXED_INDICES)
def test_index_put_with_a_mask_beside_other_indices(name, accumulate):
    indices, counts, shape = MIXED_INDICES[name]
    net = Net(lambda x, a, b, values: aten.index_put(x, indices(a, b), values, accumulate))
    check(net, torch.randn(4, 5, 6), *masks(*counts), torch.randn(shape))


def test_masks_that_do_not_fit_the_other_indices_raise():
    net = Net(lambda x, a, b, i: aten.index_put(x, (a, b, i), torch.ones(())))
    x, i = torch.randn(4, 5, 6), torch.tensor([0])
    fast = afterglow.compile(net, (x, *masks(2, 2), i), fallback=False)
    for wrong in [(*masks(2, 3), i), (*masks(2, 2), i + 6)]:
        with pytest.raises(IndexError):
            fast(x, *wrong)
