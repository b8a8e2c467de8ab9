#include <algorithm>
#include <cmath>

#include "base/interrupt.h"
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
    check_interrupt();
    for (int64_t k = 0; k < depth; ++k) {
      add_scaled(std::span(sums).subspan(row * columns, columns), a[(row * depth) + k],
                 right.data() + (((row / rows * depth) + k) * columns));
    }
  }
  return sums;
}

Array swap_matrix_axes(const Array& x) {
  const int64_t rank = std::ssize(x.shape());
  return x.transposed(joined(axis_range(0, rank - 2), {rank - 1, rank - 2}));
}

Array decode_int4(const Array& levels, const Array& scales) {
  const std::vector<int64_t> bytes = levels.values<int64_t>();
  const std::vector<double> numbers = scales.values<double>();
  const int64_t depth = 2 * levels.shape()[0];
  const int64_t columns = levels.shape()[1];
  std::vector<double> weights;
  for (int64_t k = 0; k < depth; ++k) {
    const double* affine = &numbers[k / (depth / scales.shape()[0]) * 2 * columns];
    for (int64_t n = 0; n < columns; ++n) {
      const int64_t level = (bytes[(k / 2 * columns) + n] >> (k % 2 * 4)) & 15;
      weights.push_back((static_cast<double>(level) * affine[n]) + affine[columns + n]);
    }
  }
  return Array::from(DType::F32, {depth, columns}, weights);
}

/// The right operand of any matmul, as [batch..., k, n].
Array right_matrix(const Evaluation& call) {
  const auto plain = [&](const Array& operand) {
    if (!is_packed(call.node->op)) return operand;
    return unpack(operand, std::ssize(call.shape) - 2, call.shape.back(),
                  call.attributes().interleave);
  };
  return call.in.size() == 3 ? decode_int4(plain(call.in[1]), plain(call.in[2]))
                             : plain(call.in[1]);
}

}  // namespace

Array matmul(const Evaluation& call) {
  const Ints batch = trimmed(call.shape, 0, 2);
  const int64_t rows = call.shape.rbegin()[1];
  const int64_t columns = call.shape.back();
  const int64_t depth = call.in[0].shape().back();
  const Array a = call.in[0].broadcast_to(joined(batch, {rows, depth}));
  const Array b = right_matrix(call);
  return in_wide_type(call.node.dtype(), [&]<typename T>(T) {
    return call.result(
        multiply(a.values<T>(), b.broadcast_to(joined(batch, {depth, columns})), rows));
  });
}

Array attention(const Evaluation& call) {
  const int64_t queries = call.shape.rbegin()[1];
  const int64_t keys = call.in[1].shape().rbegin()[1];
  std::vector<double> scores =
      multiply(call.in[0].values<double>(), swap_matrix_axes(call.in[1]), queries);

  const double scale = call.in[3].item().to_double();
  for (double& score : scores) score *= scale;
  if (call.in.size() == 6) {
    const Ints shape = joined(trimmed(call.shape, 0, 1), {keys});
    const auto bias = swap_matrix_axes(call.in[5]).broadcast_to(shape).values<double>();
    add_scaled<double>(scores, 1, bias.data());
  }

  for (size_t start = 0; start < scores.size(); start += keys) {
    check_interrupt();
    const std::span<double> row = std::span(scores).subspan(start, keys);
    if (std::ranges::all_of(row, [](double score) { return std::isinf(score) && score < 0; })) {
      std::ranges::fill(row, call.in[4].item().to_double());
    } else {
      softmax_row(row);
    }
  }
  return call.result(multiply(scores, call.in[2], queries));
}

}  // namespace afterglow::interpreter
