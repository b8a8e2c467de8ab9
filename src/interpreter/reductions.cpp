#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/interrupt.h"
#include "graph/row_scales.h"
#include "interpreter/primitives.h"

namespace afterglow::interpreter {
namespace {

template <typename Transform>
Array transform_rows(const Evaluation& call, const Transform& transform) {
  std::vector<double> values = call.in[0].values<double>();
  const size_t length = call.shape.back();
  for (size_t start = 0; start < values.size(); start += length) {
    check_interrupt();
    transform(std::span(values).subspan(start, length));
  }
  return call.result(values);
}

double total(std::span<const double> row) { return std::accumulate(row.begin(), row.end(), 0.0); }

Array reduce_whole(const Evaluation& call) {
  const Ints& axes = call.attributes().axes;
  Ints kept = axis_range(0, call.node.rank());
  std::erase_if(kept, [&](int64_t axis) { return std::ranges::count(axes, axis) != 0; });
  const Fn fn = graph::combiner(call.node->op);
  const DType dtype = call.node.dtype();
  return in_wide_type(dtype, [&]<typename T>(T) {
    const std::vector<T> values = call.in[0].transposed(joined(kept, axes)).template values<T>();
    std::vector<T> results(numel(to_shape(call.shape)).value(), identity<T>(fn, dtype));
    const size_t length = values.size() / results.size();
    for (size_t i = 0; i < values.size(); ++i) {
      check_interrupt_at(i);
      results[i / length] = apply(fn, dtype, results[i / length], values[i]);
    }
    return call.result(results);
  });
}

}  // namespace

Array reduce(const Evaluation& call) {
  if (call.attributes().columns == 0) return reduce_whole(call);
  const int64_t run = call.attributes().columns.value();
  const int64_t axis = call.attributes().axes[0];
  const Array& x = call.in[0];
  const Ints steps(call.shape.size(), 1);
  const Ints origin(call.shape.size());
  const Ints one = replaced(call.shape, axis, 1);
  const Array result(x.dtype(), call.shape);
  for (int64_t i = 0; i < call.shape[axis]; ++i) {
    const Array terms =
        x.sliced(replaced(origin, axis, i * run), steps,
                 replaced(x.shape(), axis, std::min(run, x.shape()[axis] - (i * run))));
    copy(reduce_whole({call.node, {&terms, 1}, call.sizes, one}).view(),
         result.sliced(replaced(origin, axis, i), steps, one).view());
  }
  return result;
}

void softmax_row(std::span<double> row) {
  const double largest = *std::ranges::max_element(row);
  for (double& value : row) value = std::exp(value - largest);
  const double sum = total(row);
  for (double& value : row) value /= sum;
}

Array softmax(const Evaluation& call) { return transform_rows(call, softmax_row); }

Array normalize(const Evaluation& call) {
  const double epsilon = call.in[1].item().to_double();
  return transform_rows(call, [&](std::span<double> row) {
    const auto length = static_cast<double>(row.size());
    const double mean = total(row) / length;
    for (double& value : row) value -= mean;
    const double variance = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / length;
    for (double& value : row) value /= std::sqrt(variance + epsilon);
  });
}

Array row_scales(const Evaluation& call) {
  const std::vector<double> values = call.in[0].values<double>();
  const std::vector<double> terms = call.in.back().values<double>();
  const size_t length = call.in[0].shape().back();
  const auto in_float = [](Fn fn, double a, double b) -> double {
    return static_cast<float>(apply(fn, DType::F32, a, b));
  };
  std::vector<double> results;
  const int64_t rows = numel(to_shape(trimmed(call.shape, 0, 1))).value();
  for (int64_t row = 0; row < rows; ++row) {
    check_interrupt();
    double low = 0;
    double high = 0;
    for (const double value : std::span(values).subspan(row * length, length)) {
      low = in_float(Fn::Min, low, value);
      high = in_float(Fn::Max, high, value);
    }
    const double step =
        in_float(Fn::Max, in_float(Fn::Div, in_float(Fn::Sub, high, low), 255), graph::kLeastStep);
    const double sum =
        call.in.size() == 2 ? total(std::span(terms).subspan(row * length, length)) : 0;
    results.insert(results.end(),
                   {step, 1 / step, std::nearbyint(in_float(Fn::Div, -low, step)), sum});
  }
  return call.result(results);
}

}  // namespace afterglow::interpreter
