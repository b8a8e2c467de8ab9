#include "passes/passes.h"

#include "graph/verify.h"
#include "interpreter/interpreter.h"
#include "lower/concatenation.h"
#include "lower/packing.h"
#include "support.h"

namespace afterglow::test {
namespace {

using namespace lower;
using namespace passes;
using Pass = std::function<void(graph::Graph&)>;

/// Runs the passes, checks that the values held, and lists the operations that are left.
std::string after(const std::vector<Pass>& passes, const std::string& text) {
  graph::Graph graph = graph::parse(text);
  const std::vector<Array> inputs = random_inputs(graph);
  const std::vector<Array> before = interpreter::run(graph, inputs);
  for (const Pass& pass : passes) pass(graph);
  graph::verify(graph);
  expect_close(interpreter::run(graph, inputs), before);
  std::vector<std::string_view> names;
  for (const graph::Value node : graph.nodes()) {
    if (!node->operands.empty()) names.push_back(name_of(node));
  }
  return fmt::format("{}", fmt::join(names, " "));
}

TEST(Concatenations, AWideOneBecomesATree) {
  const auto of = [](int parts) {
    const std::vector<std::string_view> pairs(parts / 2, "%x, %y");
    return after({split_wide_concatenations},
                 fmt::format("%x = input : f32[2, 1]\n%y = input : f32[2, 3]\n"
                             "%z = concat {} axes=[1]\nreturn %z",
                             fmt::join(pairs, ", ")));
  };
  EXPECT_EQ(of(96), "concat");
  EXPECT_EQ(of(100), "concat concat concat concat concat concat");
}

TEST(Hoisting, TakesProductsOfAllRowsOutOfALoop) {
  const auto rows_multiplied = [](int count, std::string_view start) {
    const std::string text = fmt::format(R"(
      size t < {0}
      %x = input : f32[4, 2, 3]
      %h0 = input : f32[2, 2]
      %w = constant [1, 2, 3, 4, 5, 6] : f32[3, 2]
      %l = loop symbol=t count={0}
      %h = carried %h0, %l
      %all = capture %x, %l
      %part = slice %all shape=[1, 2, 3] starts=[{1}, 0, 0] steps=[1, 1, 1]
      %row = reshape %part shape=[2, 3]
      %p = matmul %row, %w
      %next = sub %p, %h
      %e = end_loop %l, %h, %next again=1
      %y = result %h, %e
      return %y)",
                                         count, start);
    int64_t rows = 0;
    const Pass look = [&](graph::Graph& graph) {
      for (const graph::Value node : graph.nodes()) {
        if (node.is(graph::Op::MatMul)) rows = node.size(0).value();
      }
    };
    after({hoist_products, look}, text);
    return rows;
  };
  EXPECT_EQ(rows_multiplied(4, "t"), 8);
  EXPECT_EQ(rows_multiplied(4, "3 - t"), 8);
  EXPECT_EQ(rows_multiplied(3, "t"), 2);
}

TEST(DeadCode, ErasesWholeChains) {
  EXPECT_EQ(after({eliminate_dead_code}, R"(
    %x = input : f32[3]
    %a = exp %x
    %b = neg %a
    %c = abs %x
    return %c)"),
            "abs");
}

TEST(CommonSubexpressions, MergesOnlyWhatIsTheSame) {
  EXPECT_EQ(after({eliminate_common_subexpressions}, R"(
    %x = input : f32[3]
    %zero = constant [0] : f32[]
    %again = constant [0] : f32[]
    %negative = constant [-0] : f32[]
    %a = div %x, %zero
    %b = div %x, %again
    %c = div %x, %negative
    %d = mul %x, %zero
    return %a, %b, %c, %d)"),
            "div div mul");
}

TEST(ConstantFolding, FoldsChainsAndKeepsBroadcasts) {
  EXPECT_EQ(after({fold_constants}, R"(
    %i = iota shape=[3] starts=[2]
    %square = mul %i, %i
    %row = reshape %square shape=[1, 3]
    %wide = broadcast %row shape=[1000, 3]
    return %wide)"),
            "broadcast");
}

TEST(ConstantFolding, LeavesAnErrorToTheCall) {
  const auto compiled = compile("%z = constant [0, 1] : i64[2]\n%y = div %z, %z\nreturn %y");
  EXPECT_THAT([&] { run(*compiled.executable, {}); }, fails_with("ZeroDivisionError"));
}

TEST(Simplify, MergesViews) {
  EXPECT_EQ(after({simplify}, R"(
    %x = input : f32[2, 3, 9]
    %a = transpose %x axes=[1, 2, 0]
    %b = transpose %a axes=[2, 0, 1]
    %c = slice %b shape=[2, 3, 4] starts=[0, 0, 8] steps=[1, 1, -2]
    %d = slice %c shape=[2, 3, 2] starts=[0, 0, 1] steps=[1, 1, 2]
    %e = reshape %d shape=[12]
    %f = reshape %e shape=[3, 4]
    return %f)"),
            "slice reshape");
}

TEST(Simplify, KeepsFloatArithmeticThatOnlyLooksNeutral) {
  EXPECT_EQ(after({simplify}, R"(
    %x = input : f32[3]
    %zero = constant [0] : f32[]
    %one = constant [1] : f32[]
    %a = add %x, %zero
    %b = mul %a, %zero
    %c = div %b, %one
    return %c)"),
            "add mul");
}

TEST(Simplify, RemovesWorkOnEmptyTensors) {
  EXPECT_EQ(after({simplify, fold_constants}, R"(
    %a = input : f32[3, 0]
    %b = input : f32[0, 2]
    %y = matmul %a, %b
    %z = concat %a, %y axes=[1]
    return %z)"),
            "broadcast");
}

TEST(Layout, TransposesBetweenPoolsCancel) {
  EXPECT_EQ(after({propagate_layouts}, R"(
    %x = input : f32[2, 5, 6]
    %fill = constant [1] : f32[]
    %a = max_pool %x shape=[4] starts=[0] steps=[1] dilations=[1] window=[2]
    %b = transpose %a axes=[0, 2, 1]
    %c = pad %b, %fill shape=[2, 6, 7] starts=[0, 0, 1]
    %d = reshape %c shape=[2, 2, 3, 7]
    %e = reduce_max %d axes=[2]
    %f = sub %d, %e
    %g = reshape %f shape=[2, 6, 7]
    %h = concat %g, %c axes=[1]
    %i = transpose %h axes=[0, 2, 1]
    %y = sum_pool %i shape=[6] starts=[0] steps=[1] dilations=[1] window=[2]
    return %y)"),
            "max_pool pad reshape reduce_max sub reshape concat sum_pool");
}

TEST(Layout, StopsAtAReshapeThatNeedsACopy) {
  EXPECT_EQ(after({propagate_layouts}, R"(
    %x = input : f32[2, 3]
    %a = transpose %x axes=[1, 0]
    %b = reshape %a shape=[6]
    return %b)"),
            "transpose reshape");
}

std::string normalized_conv(const std::string& scale, const std::string& outputs) {
  return fmt::format(R"(
    %x = input : f32[1, 4, 1]
    %w = constant [1, 2, 3, 4] : f32[2, 1, 2]
    %bias = constant [5, 6] : f32[1, 1, 2]
    %scale = constant {}
    %shift = constant [0.5, 7] : f32[1, 1, 2]
    %conv = conv %x, %w shape=[3] starts=[0] steps=[1] dilations=[1] window=[2]
    %a = add %conv, %bias
    %b = mul %a, %scale
    %y = add %b, %shift
    return {})",
                     scale, outputs);
}

TEST(BatchNorm, FoldsIntoWeightAndBias) {
  EXPECT_EQ(
      after({fold_batch_norms, fold_constants}, normalized_conv("[2, -3] : f32[1, 1, 2]", "%y")),
      "conv add");
}

TEST(BatchNorm, LeavesNearMisses) {
  for (const std::string& text : {normalized_conv("[2, -3] : f32[1, 1, 2]", "%y, %conv"),
                                  normalized_conv("[2, inf] : f32[1, 1, 2]", "%y"),
                                  normalized_conv("[2, 3, 4] : f32[1, 3, 1]", "%y")}) {
    EXPECT_EQ(after({fold_batch_norms, fold_constants}, text), "conv add mul add");
  }
}

void pack_by_four(graph::Graph& graph) {
  const Packer packer{.panel_width = [](DType, const Expr&) { return 4; }};
  pack_weights(graph, packer, packer);
}

TEST(Packing, AConstantWeightIsPackedAheadOfTime) {
  EXPECT_EQ(after({pack_by_four, fold_constants}, R"(
    %x = input : f32[3, 2]
    %w = constant [1, 2, 3, 4, 5, 6, 7, 8, 9, 10] : f32[2, 5]
    %y = matmul %x, %w
    return %y)"),
            "packed_matmul");
}

TEST(Packing, ChoosesTheFormOfAConvolution) {
  const auto conv = [](const std::string& weight) {
    return after({pack_by_four}, fmt::format(R"(
      %x = input : f32[2, 7, 6]
      %w = input : f32[{}, 3]
      %y = conv %x, %w shape=[3] starts=[2] steps=[3] dilations=[2] window=[3]
      return %y)",
                                             weight));
  };
  EXPECT_THAT(conv("10, 3"), testing::EndsWith("packed_conv"));
  EXPECT_THAT(conv("12, 1"), testing::EndsWith("depthwise_conv"));
}

}  // namespace
}  // namespace afterglow::test
