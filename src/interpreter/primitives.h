// The interpreter's implementation of each primitive that is not a view.
#pragma once

#include <span>

#include "base/sizes.h"
#include "graph/graph.h"

namespace afterglow::interpreter {

/// One evaluation of a node.
struct Evaluation {
  graph::Value node;
  std::span<const Array> in;
  const Sizes& sizes;
  Ints shape;  // of the result

  const graph::Attributes& attributes() const { return node->attributes; }

  template <typename T>
  Array result(const std::vector<T>& values) const {
    return Array::from(node.dtype(), shape, values);
  }
};

/// Calls `compute` with the type that holds every `dtype` value exactly: double or int64_t.
template <typename Compute>
Array in_wide_type(DType dtype, const Compute& compute) {
  return is_float(dtype) ? compute(double{}) : compute(int64_t{});
}

/// One element of `fn`'s result for operands of `dtype`, before it is narrowed to its own type.
double apply(Fn fn, DType dtype, double a, double b = 0, double c = 0);
int64_t apply(Fn fn, DType dtype, int64_t a, int64_t b = 0, int64_t c = 0);

template <typename T>
T identity(Fn fn, DType dtype) {
  const Scalar value = identity_of(fn, dtype);
  return std::is_same_v<T, double> ? T(value.to_double()) : T(value.to_int());
}

/// `sums += factor * row`, the inner loop of every contraction.
template <typename T>
void add_scaled(std::span<T> sums, T factor, const T* row) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i] = T(Wrapping(sums[i]) + (Wrapping(factor) * Wrapping(row[i])));
  }
}

/// Throws IndexError unless `0 <= index < size`.
void check_index(const Evaluation& call, int64_t index, int64_t size);

/// Replaces a row by its softmax.
void softmax_row(std::span<double> row);

Array map(const Evaluation& call);
Array convert(const Evaluation& call);

Array iota(const Evaluation& call);
Array pad(const Evaluation& call);
Array concat(const Evaluation& call);
Array gather(const Evaluation& call);
Array update(const Evaluation& call);
Array sample_sum(const Evaluation& call);

Array scan(const Evaluation& call);
Array argsort(const Evaluation& call);

Array reduce(const Evaluation& call);
Array softmax(const Evaluation& call);
Array normalize(const Evaluation& call);
Array row_scales(const Evaluation& call);

Array pool(const Evaluation& call);
Array convolve(const Evaluation& call);

Array matmul(const Evaluation& call);
Array attention(const Evaluation& call);
Array partial_attention(const Evaluation& call);

Array quantize_blocks(const Evaluation& call);
Array block_matmul(const Evaluation& call);

/// Undoes packing: [..., panel, k..., column] becomes [..., k..., columns].
Array unpack(Array packed, int64_t panel_axis, int64_t columns, int64_t interleave = 1);

}  // namespace afterglow::interpreter
