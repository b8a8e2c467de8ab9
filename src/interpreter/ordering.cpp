// Primitives whose elements depend on the order of others.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/interrupt.h"
#include "interpreter/primitives.h"

namespace afterglow::interpreter {

Array scan(const Step& step) {
  const DType dtype = step.node.dtype();
  return in_wide_type(dtype, [&]<typename T>(T) {
    std::vector<T> values = step.in[0].template values<T>();
    for (size_t i = 0; i < values.size(); ++i) {
      check_interrupt_at(i);
      if (i % step.shape.back() != 0)
        values[i] = apply(graph::combiner(step.node->op), dtype, values[i - 1], values[i]);
    }
    return step.result(values);
  });
}

Array argsort(const Step& step) {
  const int64_t length = step.shape.back();
  return in_wide_type(step.in[0].dtype(), [&]<typename T>(T) {
    const std::vector<T> keys = step.in[0].template values<T>();
    Ints order(keys.size());
    size_t comparisons = 0;
    for (size_t start = 0; start < keys.size(); start += length) {
      const std::span row = std::span(order).subspan(start, length);
      std::iota(row.begin(), row.end(), 0);
      std::stable_sort(row.begin(), row.end(), [&](int64_t i, int64_t j) {
        check_interrupt_at(comparisons++);
        const auto [a, b] = std::pair(keys[start + i], keys[start + j]);
        return a < b || (std::isnan(b) && !std::isnan(a));
      });
    }
    return step.result(order);
  });
}

}  // namespace afterglow::interpreter
