#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "compiler/compiler.h"
#include "graph/text.h"
#include "random.h"
#include "target/target.h"

namespace afterglow::test {

/// The targets that this CPU runs. Only narrow products need those that just add dot products.
std::vector<std::string> targets(bool with_dots = false);

/// AFTERGLOW_FUZZ_GRAPHS, or else `usual`.
int fuzz_count(int usual);

std::vector<Array> random_inputs(const graph::Graph& graph, const Ints& size_values = {});

compiler::Compiled compile(const std::string& text, const std::string& target = "");

/// Each input and output ends at an unreadable page, because sanitizers cannot see into kernels.
/// The results begin with the inputs that were written to.
std::vector<Array> run(const runtime::Executable& executable, const std::vector<Array>& inputs,
                       int threads = 2);

/// Integers must be equal. Floats may differ by a few roundings of the largest expected value.
void expect_close(const std::vector<Array>& actual, const std::vector<Array>& expected);

/// The bits must be equal, but for those of NaNs.
void expect_same(const std::vector<Array>& actual, const std::vector<Array>& expected);

/// Compiles the graph for every target, and compares it with the interpreter once for each list of
/// values for its sizes. Where that finds an index out of range, so must the code. Each run is made
/// again with fences around all buffers and with plans for another machine, and must give the same
/// bits.
void expect_compiled_matches(const std::string& text, const std::vector<Ints>& size_values = {{}});

template <typename E = Error>
auto fails_with(const std::string& message) {
  return testing::ThrowsMessage<E>(testing::HasSubstr(message));
}

}  // namespace afterglow::test
