#include <algorithm>
#include <cmath>

#include "interpreter/primitives.h"

namespace afterglow::interpreter {
namespace {

/// The batched product of matrices with equal batch axes, in row-major order.
template <typename T>
std::vector<T> multiply(const std::vector<T>& a, const Array& b, int64_t rows) {
  const int64_t depth = b.shape().rbegin()[1];
  const int64_t columns = b.shape().back();
  const int64_t batches = numel(to_shape(trimmed(b.shape(), 0, 2))).value();
  const std::vector<T> right = b.values<T>();
  std::vector<T> sums(batches * rows * columns);
  for (int64_t row = 0; row < batches * rows; ++row) {
    for (int64_t k = 0; k < depth; ++k) {
      add_scaled(std::span(sums).subspan(row * columns, columns), a[(row * depth) + k],
                 &right[((row / rows * depth) + k) * columns]);
    }
  }
  return sums;
}

Array swap_matrix_axes(const Array& x) {
  const int64_t rank = std::ssize(x.shape());
  return x.transposed(joined(axis_range(0, rank - 2), {rank - 1, rank - 2}));
}

}  // namespace

Array matmul(const Step& step) {
  const Ints batch = trimmed(step.shape, 0, 2);
  const int64_t rows = step.shape.rbegin()[1];
  const int64_t columns = step.shape.back();
  const int64_t depth = step.in[0].shape().back();
  const Array a = step.in[0].broadcast_to(joined(batch, {rows, depth}));
  const Array b = step.node.is(graph::Op::PackedMatMul)
                      ? unpack(step.in[1], std::ssize(batch), columns)
                      : step.in[1];
  return in_wide_type(a.dtype(), [&]<typename T>(T) {
    return step.result(
        multiply(a.values<T>(), b.broadcast_to(joined(batch, {depth, columns})), rows));
  });
}

Array attention(const Step& step) {
  const int64_t queries = step.shape.rbegin()[1];
  const int64_t keys = step.in[1].shape().rbegin()[1];
  std::vector<double> scores =
      multiply(step.in[0].values<double>(), swap_matrix_axes(step.in[1]), queries);

  const double scale = step.in[3].item().to_double();
  for (double& score : scores) score *= scale;
  if (step.in.size() == 6) {
    const Ints shape = joined(trimmed(step.shape, 0, 1), {keys});
    const auto bias = swap_matrix_axes(step.in[5]).broadcast_to(shape).values<double>();
    add_scaled<double>(scores, 1, bias.data());
  }

  for (size_t start = 0; start < scores.size(); start += keys) {
    const std::span<double> row = std::span(scores).subspan(start, keys);
    if (std::ranges::all_of(row, [](double score) { return std::isinf(score) && score < 0; })) {
      std::ranges::fill(row, step.in[4].item().to_double());
    } else {
      softmax_row(row);
    }
  }
  return step.result(multiply(scores, step.in[2], queries));
}

}  // namespace afterglow::interpreter
