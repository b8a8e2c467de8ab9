// Quantized blocks: their rounding, and their kernels on every target.
#include <cmath>

#include "graph/builders.h"
#include "interpreter/interpreter.h"
#include "quantize/block_weights.h"
#include "support.h"

namespace afterglow::test {
namespace {

using namespace graph;
using quantize::BlockWeights;

/// Relative to the root mean square of `expected`.
double error_of(const Array& actual, const Array& expected) {
  const std::vector<double> a = actual.values<double>();
  const std::vector<double> b = expected.values<double>();
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < b.size(); ++i) {
    errors += (a.at(i) - b[i]) * (a.at(i) - b[i]);
    squares += b[i] * b[i];
  }
  return std::sqrt(errors / squares);
}

using Blocks = testing::TestWithParam<std::tuple<int, bool>>;

TEST_P(Blocks, ProductsAndRowsAreNearTheExactOnes) {
  const auto [bits, rotates] = GetParam();
  Graph graph;
  const Value x = graph.add_input("x", {DType::F32, {9, 70}});
  const Value w = graph.add_input("w", {DType::F32, {37, 70}});
  const BlockWeights rounded = BlockWeights::of(w, bits, rotates, {});
  graph.add_output(graph.add(
      Op::BlockMatMul, {quantize::quantize_blocks(x, rotates), rounded.levels, rounded.scales},
      {.columns = 37}));
  graph.add_output(matmul(x, swap_axes(w, 0, 1)));
  graph.add_output(rounded.rows(iota(graph, 37)));
  const std::vector<Array> inputs = random_inputs(graph);
  const std::vector<Array> results = interpreter::run(graph, inputs);
  EXPECT_LT(error_of(results[0], results[1]), bits == 8 ? 0.012 : 0.09);
  EXPECT_LT(error_of(results[2], inputs[1]), bits == 8 ? 0.007 : 0.09);
}

std::string product(int bits, bool rotates, std::string_view rows, std::string_view levels) {
  return fmt::format(R"(
    size n in [0, 300]
    %x = input : f32[n, 96]
    %bytes = input : u8[4, {0}, 64]
    %scales = input : bf16[4, 3, 16]
    %one = constant [1] : f32[]
    %all = constant [255] : u8[]
    %rows = {2}
    %levels = {3}
    %blocks = quantize_blocks %rows rotates={1}
    %y = block_matmul %blocks, %levels, %scales columns=53
    return %y, %blocks)",
                     3 * bits, rotates ? 1 : 0, rows, levels);
}

TEST_P(Blocks, KernelsMatchTheInterpreterAndNeverSaturate) {
  const auto [bits, rotates] = GetParam();
  for (const std::string& text : {product(bits, rotates, "neg %x", "not %bytes"),
                                  product(bits, rotates, "copysign %one, %x", "or %bytes, %all"),
                                  product(bits, rotates, "max %x, %one", "or %bytes, %all")}) {
    const Graph graph = parse(text);
    for (const std::string& target : targets(/*with_dots=*/true)) {
      const compiler::Compiled compiled = compile(text, target);
      for (const int64_t rows : {0, 1, 7, 150}) {
        SCOPED_TRACE(fmt::format("{} with {} rows", target, rows));
        const std::vector<Array> inputs = random_inputs(graph, {rows});
        expect_close(run(*compiled.executable, inputs),
                     interpreter::run(graph, inputs, {graph.sizes(), {rows}}));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Blocks, testing::Combine(testing::Values(4, 8), testing::Bool()));

TEST(BlockMatMul, RefusesLevelsThatDoNotFit) {
  EXPECT_THAT([] { parse(product(5, false, "neg %x", "not %bytes")); }, fails_with("do not fit"));
}

}  // namespace
}  // namespace afterglow::test
