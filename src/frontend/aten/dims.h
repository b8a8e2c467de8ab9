// PyTorch's conventions for dimensions and per-dimension arguments.
#pragma once

#include "frontend/aten/call.h"

namespace afterglow::aten {

/// The axis that `dim` names, counting from the end if it is negative. A tensor of rank 0 accepts 0
/// and -1. Throws IndexError.
int64_t wrap_dim(int64_t dim, int64_t rank);
inline int64_t wrap_dim(const Argument& dim, Value x) { return wrap_dim(dim.integer(), x.rank()); }
/// The axes in a list of dims, in which none may repeat. Empty for a tensor of rank 0.
Ints wrap_dims(const Argument& dims, Value x);

/// A tensor of rank 0 as a vector of one element, and any other as it is.
inline Value at_least_1d(Value x) { return x.rank() == 0 ? with_rank(x, 1) : x; }

/// An argument such as a stride, given once or for each of `count` dimensions.
Shape sizes_per_dimension(const Argument& argument, int64_t count);
inline Ints per_dimension(const Argument& argument, int64_t count) {
  return to_ints(sizes_per_dimension(argument, count));
}

/// [batch, channel, spatial...] as [batch, spatial..., channel]. The batch may be missing.
Value channels_last(Value x, int64_t spatial_rank);
/// The reverse, for the result of an operator whose input was `original`.
Value channels_first(Value y, Value original);

/// Most of PyTorch's kernels for images take an empty batch, but not an image without channels.
void require_channels(Graph& graph, const Expr& count);

/// The argument "padding_after", which only ONNX has, or else `otherwise`.
Shape padding_after(const Call& c, const Shape& otherwise);

/// How many windows fit along an axis.
Expr window_count(Graph& graph, const Expr& padded_size, int64_t window, int64_t step,
                  int64_t dilation);

}  // namespace afterglow::aten
