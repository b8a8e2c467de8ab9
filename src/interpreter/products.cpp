#include <algorithm>
#include <cmath>
#include <limits>

#include "base/interrupt.h"
#include "graph/attention.h"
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

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// [batch..., query, key]
std::vector<double> attention_scores(const Evaluation& call) {
  const auto given = graph::Attention::of(call.node);
  const Ints rows = trimmed(call.in[0].shape(), 0, 1);
  const int64_t keys = call.in[1].shape().rbegin()[1];
  std::vector<double> scores =
      multiply(call.in[0].values<double>(), swap_matrix_axes(call.in[1]), rows.back());
  const auto spread = [](const Array& x, const Ints& shape) {
    return (x.shape().empty() ? x.reshaped(Ints(shape.size(), 1)) : x).broadcast_to(shape);
  };

  const double scale = call.in[3].item().to_double();
  const double cap = given.cap ? call.in[6].item().to_double() : 0;
  for (double& score : scores)
    score = given.cap ? cap * std::tanh(score * scale / cap) : score * scale;
  if (given.bias) {
    const Array bias =
        swap_matrix_axes(spread(call.in[5], joined(trimmed(rows, 0, 1), {keys, rows.back()})));
    add_scaled<double>(scores, 1, bias.values<double>().data());
  }
  if (!given.first && !given.end) return scores;
  const auto first = spread(call.in[7], rows).values<int64_t>();
  const auto end = spread(call.in[8], rows).values<int64_t>();
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (i % keys < first[i / keys] || i % keys >= end[i / keys]) scores[i] = kHidden;
  }
  return scores;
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
  std::vector<double> scores = attention_scores(call);
  for (size_t start = 0; start < scores.size(); start += keys) {
    check_interrupt();
    const std::span<double> row = std::span(scores).subspan(start, keys);
    if (std::ranges::all_of(row, [](double score) { return score == kHidden; })) {
      std::ranges::fill(row, call.in[4].item().to_double());
    } else {
      softmax_row(row);
    }
  }
  return call.result(multiply(scores, call.in[2], queries));
}

Array partial_attention(const Evaluation& call) {
  const int64_t run = call.attributes().columns.value();
  const int64_t keys = call.in[1].shape().rbegin()[1];
  const int64_t features = call.shape.back() - 2;
  const int64_t queries = call.shape.rbegin()[1];
  const int64_t runs = call.shape.rbegin()[2];
  const std::vector<double> scores = attention_scores(call);
  const std::vector<double> values = call.in[2].values<double>();
  std::vector<double> results(numel(to_shape(call.shape)).value());
  for (int64_t i = 0; i < std::ssize(results) / (features + 2); ++i) {
    const int64_t head = i / queries / runs;
    const int64_t first = i / queries % runs * run;
    const auto own = std::span(scores).subspan((((head * queries) + (i % queries)) * keys) + first,
                                               std::min(run, keys - first));
    const auto result = std::span(results).subspan(i * (features + 2), features + 2);
    const double largest = result.back() = std::ranges::max(own);
    for (int64_t key = 0; key < std::ssize(own); ++key) {
      const double weight = own[key] == kHidden ? 0 : std::exp(own[key] - largest);
      add_scaled(result.first(features), weight,
                 values.data() + (((head * keys) + first + key) * features));
      result[features] += weight;
    }
  }
  return call.result(results);
}

}  // namespace afterglow::interpreter
