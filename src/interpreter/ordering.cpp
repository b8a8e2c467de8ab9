// Primitives whose elements depend on the order of others.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/interrupt.h"
#include "interpreter/primitives.h"

namespace afterglow::interpreter {

Array scan(const Evaluation& call) {
  const DType dtype = call.node.dtype();
  return in_wide_type(dtype, [&]<typename T>(T) {
    std::vector<T> values = call.in[0].template values<T>();
    for (size_t i = 0; i < values.size(); ++i) {
      check_interrupt_at(i);
      if (i % call.shape.back() != 0)
        values[i] = apply(graph::combiner(call.node->op), dtype, values[i - 1], values[i]);
    }
    return call.result(values);
  });
}

Array argsort(const Evaluation& call) {
  const int64_t length = call.in[0].shape().back();
  return in_wide_type(call.in[0].dtype(), [&]<typename T>(T) {
    const std::vector<T> keys = call.in[0].template values<T>();
    Ints order;
    Ints row(length);
    size_t comparisons = 0;
    for (size_t start = 0; start < keys.size(); start += length) {
      std::iota(row.begin(), row.end(), 0);
      std::ranges::stable_sort(row, [&](int64_t i, int64_t j) {
        check_interrupt_at(comparisons++);
        if (call.attributes().descending != 0) std::swap(i, j);
        const auto [a, b] = std::pair(keys[start + i], keys[start + j]);
        return a < b || (std::isnan(b) && !std::isnan(a));
      });
      order.insert(order.end(), row.begin(), row.begin() + call.shape.back());
    }
    return call.result(order);
  });
}

}  // namespace afterglow::interpreter
