#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "compiler/compiler.h"
#include "graph/text.h"
#include "loops/target.h"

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
  Array array(DType dtype, const Ints& shape);

 private:
  std::mt19937_64 engine_;
};

/// The targets that this CPU runs. Only narrow products need those that just add dot products.
std::vector<std::string> targets(bool with_dots = false);

std::vector<Array> random_inputs(const graph::Graph& graph, const Ints& size_values = {});

compiler::Compiled compile(const std::string& text, const std::string& target = "");

/// Each input and output ends at an unreadable page, because sanitizers cannot see into kernels.
std::vector<Array> run(const runtime::Executable& executable, const std::vector<Array>& inputs,
                       int threads = 2);

/// Integers must be equal. Floats may differ by a few roundings of the largest expected value.
void expect_close(const std::vector<Array>& actual, const std::vector<Array>& expected);

/// Compiles the graph for every target, and compares it with the interpreter once for each list of
/// values for its sizes.
void expect_compiled_matches(const std::string& text, const std::vector<Ints>& size_values = {{}});

template <typename E = Error>
auto fails_with(const std::string& message) {
  return testing::ThrowsMessage<E>(testing::HasSubstr(message));
}

}  // namespace afterglow::test
