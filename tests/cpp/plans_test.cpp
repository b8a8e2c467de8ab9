// Schedules that only larger tensors get. Each is random, and checked against the interpreter with
// plans for several machines. AFTERGLOW_FUZZ_GRAPHS asks for a longer run.
#include <algorithm>

#include "compiler/autotune.h"
#include "fences.h"
#include "graph/builders.h"
#include "interpreter/interpreter.h"
#include "kernels/grid.h"
#include "support.h"

namespace afterglow::test {
namespace {

using namespace graph;
using testing::Contains;
using testing::HasSubstr;

/// A graph with at most one size, and the values to try for that.
struct Trial {
  explicit Trial(int seed) : random(seed) {}

  /// Once in a graph, and half of the time, it varies.
  Expr size(int64_t low, int64_t high) {
    const int64_t typical = random.between(low, high);
    if (!graph.sizes().empty() || random.one_in(2)) return typical;
    sizes = {{typical}, {random.between(low, high)}, {random.between(0, 3)}};
    const Expr n = graph.add_size("n", {0, Range::kInfinity}, typical);
    graph.add_input("", {DType::U8, {n}});
    return n;
  }

  Value input(const Shape& shape, DType dtype = DType::F32) {
    return graph.add_input("", {dtype, shape});
  }
  Value weight(const Shape& shape) {
    return graph.add_constant(random.array(DType::F32, to_ints(shape)));
  }

  /// With its axes in a random order in memory.
  Value permuted_input(const Shape& shape, DType dtype = DType::F32) {
    Ints order = axis_range(0, std::ssize(shape));
    for (int64_t i = 1; i < std::ssize(order); ++i)
      std::swap(order[i], order[random.between(0, i)]);
    return transpose(input(pick(shape, order), dtype), inverse_permutation(order));
  }

  Value convolved(Value x, int64_t outputs, int64_t window, bool is_depthwise = false) {
    const int64_t step = window == 1 ? 1 : random.between(1, 2);
    const int64_t dilation = window == 1 ? 1 : random.between(1, 2);
    const int64_t padding = random.between(0, window - 1);
    const Attributes a{.shape = {ceil_div(x.size(1), step), ceil_div(x.size(2), step)},
                       .starts = {padding, padding},
                       .steps = {step, step},
                       .dilations = {dilation, dilation},
                       .window = {window, window}};
    if (is_depthwise && random.one_in(3)) return tanh(graph.add(Op::MaxPool, {x}, a));
    const Shape filters{is_depthwise ? x.size(3) : outputs, is_depthwise ? 1 : x.size(3), window,
                        window};
    const Value y = graph.add(Op::Conv, {x, weight(filters)}, a) * 0.25;
    return random.one_in(2) ? maximum(y, 0) : y / (1 + exp(-y));
  }

  Random random;
  Graph graph;
  std::vector<Ints> sizes{{}};
};

void for_each_trial(
    const std::function<void(Trial&)>& build, int usual_count,
    const std::function<void(Trial&)>& check = [](Trial& trial) {
      expect_compiled_matches(print(trial.graph), trial.sizes);
    }) {
  for (int seed = 0; seed < fuzz_count(usual_count) && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Trial trial(seed);
    build(trial);
    check(trial);
  }
}

std::vector<std::string> kinds_in(const compiler::Report& report) {
  std::vector<std::string> kinds;
  for (const compiler::Report::Kernel& kernel : report.kernels) kinds.push_back(kernel.kind);
  return kinds;
}

void build_layers(Trial& t) {
  Random& random = t.random;
  const Expr images = random.one_in(3) ? t.size(1, 2) : 1;
  const Expr height = t.size(20, 28);
  const Value given = t.input({images, height, t.size(24, 27), random.between(2, 5)});
  Value x = given;
  for (int64_t left = random.between(2, 5); left > 0; --left) {
    const int64_t channels = random.between(2, 12);
    switch (random.between(0, 7)) {
      case 0: x = t.convolved(x, channels, 3); break;
      case 1:
      case 2: x = t.convolved(t.convolved(x, channels, 1), 0, random.between(2, 5), true); break;
      case 3: x = tanh(matmul(x, t.weight({x.size(3), channels}))); break;
      case 4: x = x + t.graph.add(Op::Normalize, {x, scalar_like(x, 1)}); break;
      case 5: x = x * tanh(sum(sum(x, {2}), {1}) / 1024); break;
      case 6: t.graph.add_output(sum(x * x, {3})); [[fallthrough]];
      default: x = t.convolved(x, channels, 1);
    }
    if (random.one_in(5)) t.graph.add_output(x);
  }
  t.graph.add_output(x.shape() == given.shape() ? x + given : x);
}

TEST(PlansFuzz, ChainsOfLayersGiveTheBitsOfSeparateKernels) {
  std::vector<std::string> kinds;
  for_each_trial(build_layers, 20, [&](Trial& t) {
    const std::string text = print(t.graph);
    SCOPED_TRACE(print(t.graph, 4));
    const compiler::Options options{.target = t.random.among(targets())};
    Target machine = host_target(options.target).on(t.random.between(1, 2));
    machine.l2_bytes = t.random.between(8, 20) * 1024;
    const FencedProgram chained(parse(text), options, machine, {});
    const compiler::Compiled separate = compile(text, options.target);
    kinds = joined(kinds, kinds_in(chained.report()));
    for (const Ints& sizes : t.sizes) {
      const std::vector<Array> inputs = random_inputs(t.graph, sizes);
      const std::vector<Array> results = run(*separate.executable, inputs);
      expect_close(results, interpreter::run(t.graph, inputs, {t.graph.sizes(), sizes}));
      for (const Fence fence : {Fence::Before, Fence::After})
        expect_same(chained.run(inputs, fence), results);
    }
  });
  for (const char* link :
       {"conv 1x1 + depthwise_conv", "depthwise_conv + ", "+ reduce_sum", "matmul + "})
    EXPECT_THAT(kinds, Contains(HasSubstr(link)));
}

TEST(PlansFuzz, TransposesAndRepeats) {
  for_each_trial(
      [](Trial& t) {
        const Shape shape{t.random.between(1, 3), t.size(5, 90),
                          t.random.one_in(3) ? t.random.between(2, 5) : t.size(20, 90)};
        const auto dtype = t.random.among<DType>({DType::F32, DType::F32, DType::U8, DType::F64});
        const Value x = t.permuted_input(shape, dtype) + t.permuted_input(shape, dtype);
        const int64_t times = t.random.between(1, 3);
        const Value repeated = broadcast(insert_axis(x, 3), joined(shape, {times}));
        t.graph.add_output(t.random.one_in(3)
                               ? concat({x, t.permuted_input(shape, dtype)}, 2)
                               : reshape(repeated, replaced(shape, 2, shape[2] * times)));
      },
      8);
}

TEST(PlansFuzz, StacksAlongTheLastAxis) {
  for_each_trial(
      [](Trial& t) {
        const Shape shape{t.random.between(1, 3), t.size(10, 50), 1};
        std::vector<Value> parts(t.random.between(2, 5));
        for (Value& part : parts) part = t.permuted_input(shape) * 2;
        const Value stacked = concat(parts, 2);
        const Shape flat{shape[0], shape[1] * std::ssize(parts)};
        t.graph.add_output(t.random.one_in(2) ? stacked : reshape(stacked, flat) + t.input(flat));
      },
      6);
}

TEST(PlansFuzz, ReductionsAndRowsAlongAnyAxis) {
  for_each_trial(
      [](Trial& t) {
        Shape shape{t.random.between(1, 3), t.random.between(1, 40), t.random.between(2, 5)};
        const int64_t axis = t.random.between(0, 2);
        shape[axis] = 1;
        const int64_t length = t.random.among<int64_t>({3'000, 80'000}) / numel(shape).value();
        shape[axis] = t.size(length, length + 9);
        const Value x = t.permuted_input(shape);
        const Ints axes = t.random.one_in(2) ? Ints{axis} : Ints{axis, (axis + 1) % 3};
        t.graph.add_output(sum(abs(x), axes));
        t.graph.add_output(tanh(reduce(Op::ReduceMax, x, axis_range(0, t.random.between(1, 3)))));
        t.graph.add_output(along_axis(Op::Softmax, x, axis) * length);
        t.graph.add_output(along_axis(Op::CumulativeSum, x, t.random.between(0, 2)));
      },
      6);
}

TEST(PlansFuzz, SortsAndSelections) {
  for_each_trial(
      [](Trial& t) {
        const auto most = t.random.among<int64_t>({150, 900, 12'000});
        const auto dtype =
            t.random.among<DType>({DType::F32, DType::F32, DType::F64, DType::I64, DType::U8});
        const Value given = t.permuted_input({2, t.size(most * 3 / 4, most)}, dtype);
        // With ties, both zeros, NaNs and infinities, or with integers that wrap around.
        const Value x = is_float(dtype) ? select(given < -0.9, given / 0 * (given + 0.95),
                                                 map(Fn::Round, {given * 99}))
                                        : given * (dtype == DType::U8 ? 1 : 0x3456789ABCDEF123);
        const Value keys = is_float(dtype) ? select(given > 0.9, sqrt(-given), x) : x;
        const int64_t descending = t.random.between(0, 1);
        t.graph.add_output(t.graph.add(Op::ArgSort, {keys}, {.descending = descending}));
        const Expr few =
            min(x.size(1), t.random.between(1, most / t.random.among<int64_t>({2, 30})));
        t.graph.add_output(t.graph.add(Op::ArgSort,
                                       {is_float(dtype) && t.random.one_in(2) ? given : keys},
                                       {.shape = {few}, .descending = descending}));
      },
      8);
}

TEST(PlansFuzz, ScattersKeepTheirOrderInEachPart) {
  for_each_trial(
      [](Trial& t) {
        const auto columns = t.random.among<int64_t>({1, 3, 20, 150});
        const Shape shape{t.size(40'000 / columns, 50'000 / columns), columns};
        const Value data = t.input({5, columns});
        const Value index = t.input({shape[0], t.random.one_in(2) ? 1 : columns}, DType::I64);
        const Value result =
            scatter(t.random.among<Op>({Op::Scatter, Op::ScatterAdd, Op::ScatterMax}), data,
                    {index, coordinates(t.graph, shape, 1)}, map(Fn::Round, {t.input(shape) * 9}));
        t.graph.add_output(result);
        t.graph.add_output(gather(result, {index, coordinates(t.graph, shape, 1)}));
      },
      6);
}

TEST(PlansFuzz, ProductsOfAnyShape) {
  for_each_trial(
      [](Trial& t) {
        const auto side = [&] {
          return t.random.one_in(3) ? t.random.between(1, 3) : t.size(4, 130);
        };
        const Expr rows = side();
        const Expr columns = side();
        const auto depth = t.random.among<int64_t>({7, 70, 600});
        const Value a = t.permuted_input({rows, depth}) / 8;
        t.graph.add_output(matmul(a, t.permuted_input({depth, columns})));
        for (int i = 0; i < 2; ++i)
          t.graph.add_output(tanh(matmul(a, t.weight({depth, t.random.between(2, 40)}))));
      },
      6);
}

TEST(Plans, ProductsOfOneOperandShareAKernel) {
  Trial t(0);
  const Value x = t.input({9, 70});
  for (int i = 0; i < 3; ++i) t.graph.add_output(matmul(x, t.weight({70, 80})));
  EXPECT_THAT(kinds_in(compile(print(t.graph)).report), testing::ElementsAre("matmul"));
}

TEST(Plans, ALongReductionHasManyTasks) {
  for (const char* last : {"reduce_sum %x axes=[0, 1]", "softmax %x"}) {
    Graph graph = parse(fmt::format("%x = input : f32[1, 1000003]\n%y = {}\nreturn %y", last));
    compiler::specialize(graph, host_target(), {});
    EXPECT_GE(schedule::make_schedule(graph, host_target()).kernels[0].kernel.tasks.value(), 32);
  }
}

TEST(Plans, VaryingSizesGetTheBlocksOfFixedOnes) {
  const Expr n = Expr::symbol("n", {0, Range::kInfinity}, 2);
  for (const int64_t threads : {1, 2, 6, 16, 64}) {
    const auto grid = [&](const Expr& tiles) {
      return kernels::ProductGrid({tiles, 43}, {36, 4}, 1, 4 * threads, threads);
    };
    for (const int64_t tiles : {1, 9, 33, 523}) {
      const auto [down, across] = grid(tiles);
      EXPECT_EQ(grid(n).down.substitute(n, tiles), down);
      EXPECT_EQ(grid(n).across.substitute(n, tiles), across);
      EXPECT_GE((down * across).value(), std::min(4 * threads, tiles * 36));
      EXPECT_TRUE(down == tiles || down * across % threads == 0) << threads << " " << tiles;
    }
  }
}

TEST(Plans, WinogradHasAVariantForFewImages) {
  Trial t(0);
  const Expr n = t.graph.add_size("n", {0, 64}, 2);
  const Attributes a{
      .shape = {4, 4}, .starts = {1, 1}, .steps = {1, 1}, .dilations = {1, 1}, .window = {3, 3}};
  t.graph.add_output(
      t.graph.add(Op::Conv, {t.input({n, 4, 4, 24}), t.weight({24, 24, 3, 3}) / 8}, a));
  const std::vector<std::string> kinds = kinds_in(compile(print(t.graph)).report);
  EXPECT_EQ(std::ranges::count_if(
                kinds, [](const std::string& kind) { return kind.ends_with("conv 3x3"); }),
            2);
  expect_compiled_matches(print(t.graph), {{0}, {1}, {2}, {3}, {7}, {33}});
}

}  // namespace
}  // namespace afterglow::test
