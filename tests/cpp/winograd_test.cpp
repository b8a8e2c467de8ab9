// Every form of Winograd's convolution against the interpreter's direct one.
#include "graph/builders.h"
#include "interpreter/interpreter.h"
#include "kernels/kernels.h"
#include "lower/packing.h"
#include "support.h"

namespace afterglow::test {
namespace {

using namespace graph;

Graph convolution(Random& random, bool is_symbolic, int64_t channels, int64_t columns,
                  int64_t side) {
  Graph graph;
  const Expr height = is_symbolic ? graph.add_size("h", {3, 40}) : Expr(side);
  const Expr width = random.between(3, side + 3);
  const Index padding{random.between(0, 2), random.between(0, 2)};
  const Value x =
      graph.add_input("x", {DType::F32, {random.between(1, 2), height, width, channels}});
  const Value y = graph.add(
      Op::Conv, {x, graph.add_constant(random.array(DType::F32, {columns, channels, 3, 3}))},
      {.shape = {height + padding[0] * 2 - 2, width + padding[1] * 2 - 2},
       .starts = padding,
       .steps = {1, 1},
       .dilations = {1, 1},
       .window = {3, 3}});
  graph.add_output(maximum(y, 0));
  return graph;
}

Graph with_winograd(Graph graph, const Ints& points, const std::string& target) {
  const lower::Packer packer{
      .target = &host_target(target),
      .panel_width = std::bind_front(kernels::panel_width, host_target(target)),
      .winograd_points = [&](Value, DType, int64_t, int64_t) { return Ints(points); }};
  lower::pack_weights(graph, packer, packer);
  return graph;
}

bool uses_winograd(const compiler::Compiled& compiled) {
  return compiled.report.kernels.back().kind.starts_with("winograd");
}

TEST(Winograd, MatchesTheDirectMethod) {
  for (int seed = 0; seed < 8; ++seed) {
    const Ints points{seed % 2 == 0 ? 4 : 6, seed / 2 % 2 == 0 ? 4 : 6};
    const Ints sizes = seed >= 4 ? Ints{3 + (seed * 2)} : Ints{};
    const auto make = [&] {
      Random random(seed);
      const int64_t channels = random.between(1, 20);
      return convolution(random, !sizes.empty(), channels, random.between(1, 80),
                         3 + (5 * (seed % 4)));
    };
    const Graph direct = make();
    const std::vector<Array> inputs = random_inputs(direct, sizes);
    const std::vector<Array> expected = interpreter::run(direct, inputs, {direct.sizes(), sizes});
    for (const std::string& target : targets()) {
      SCOPED_TRACE(fmt::format("seed {}, target {}", seed, target));
      Graph graph = with_winograd(make(), points, target);
      if (target == "baseline" || target == "armv8")
        expect_close(interpreter::run(graph, inputs, {graph.sizes(), sizes}), expected);
      const compiler::Compiled compiled = compiler::compile(std::move(graph), {.target = target});
      EXPECT_TRUE(uses_winograd(compiled));
      expect_close(run(*compiled.executable, inputs), expected);
    }
  }
}

// Each image is one tile, so the batches give every way in which register tiles can overlap.
TEST(Winograd, TakesAnyNumberOfTiles) {
  const auto make = [](int64_t columns) {
    Graph graph;
    const Value x = graph.add_input("x", {DType::F32, {graph.add_size("n", {0, 200}), 2, 2, 5}});
    const Value w = graph.add_constant(Random(0).array(DType::F32, {columns, 5, 3, 3}));
    const Attributes a{
        .shape = {2, 2}, .starts = {1, 1}, .steps = {1, 1}, .dilations = {1, 1}, .window = {3, 3}};
    graph.add_output(graph.add(Op::Conv, {x, w}, a));
    return graph;
  };
  for (const int64_t columns : {4, 64}) {
    const Graph direct = make(columns);
    for (const std::string& target : targets()) {
      const compiler::Compiled compiled =
          compiler::compile(with_winograd(make(columns), {4, 4}, target), {.target = target});
      EXPECT_TRUE(uses_winograd(compiled));
      for (int64_t images = 0; images < 90; images += images < 12 ? 1 : 3) {
        SCOPED_TRACE(fmt::format("{} images, {} columns, target {}", images, columns, target));
        const std::vector<Array> inputs = random_inputs(direct, {images});
        expect_close(run(*compiled.executable, inputs),
                     interpreter::run(direct, inputs, {direct.sizes(), {images}}));
      }
    }
  }
}

TEST(Winograd, IsChosenWhereItPaysAndMayBeSwitchedOff) {
  const auto is_chosen = [](int64_t channels, int64_t side, bool allowed) {
    Random random(0);
    return uses_winograd(
        compiler::compile(convolution(random, false, channels, 64, side), {.winograd = allowed}));
  };
  EXPECT_TRUE(is_chosen(64, 28, true));
  EXPECT_FALSE(is_chosen(64, 28, false));
  EXPECT_FALSE(is_chosen(3, 28, true));
}

}  // namespace
}  // namespace afterglow::test
