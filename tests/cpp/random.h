// Seeded choices, the same on every platform.
#pragma once

#include <random>
#include <vector>

#include "base/array.h"

namespace afterglow::test {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// From `low` to `high`, both included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  bool one_in(int64_t n) { return between(1, n) == 1; }

  template <typename T>
  T among(const std::vector<T>& items) {
    return items[between(0, std::ssize(items) - 1)];
  }

  /// Floats from -1 to 1, or integers from 0 to 4.
  Array array(DType dtype, const Ints& shape) {
    std::vector<double> values(numel(to_shape(shape)).value());
    for (double& value : values) {
      value = is_float(dtype) ? static_cast<double>(between(-1000, 1000)) / 1000
                              : static_cast<double>(between(0, dtype == DType::Bool ? 1 : 4));
    }
    return Array::from(dtype, shape, values);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace afterglow::test
