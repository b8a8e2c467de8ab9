// ONNX models through the C API, and the folding of their shape arithmetic.
#include <afterglow/afterglow.h>
#include <protozero/pbf_writer.hpp>

#include <thread>

#include "frontend/onnx/folding.h"
#include "graph/builders.h"
#include "graph/control_flow.h"
#include "interpreter/interpreter.h"
#include "support.h"

namespace afterglow::test {
namespace {

/// y = Reshape(x: float[n], shape: int64[2])
std::string reshaping_model() {
  using protozero::pbf_writer;
  const auto declare = [](pbf_writer& graph, int field, const char* name, int type,
                          const Ints& shape) {
    pbf_writer value(graph, field);
    value.add_string(1, name);
    pbf_writer kind(value, 2);
    pbf_writer tensor(kind, 1);
    tensor.add_int64(1, type);
    pbf_writer axes(tensor, 2);
    for (const int64_t size : shape) pbf_writer(axes, 1).add_int64(1, size);
  };
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(1, 8);
  pbf_writer(model, 8).add_int64(2, 18);
  pbf_writer graph(model, 7);
  declare(graph, 11, "x", 1, {-1});
  declare(graph, 11, "shape", 7, {2});
  declare(graph, 12, "y", 1, {-1, -1});
  pbf_writer node(graph, 1);
  for (const auto& [field, text] : {std::pair(1, "x"), {1, "shape"}, {2, "y"}, {4, "Reshape"}})
    node.add_string(field, text);
  node.commit();
  graph.commit();
  return bytes;
}

TEST(OnnxServing, ThreadsCallWithShapesOfTheirOwn) {
  afterglow_model* model = nullptr;
  {
    const std::string bytes = reshaping_model();
    ASSERT_EQ(afterglow_load_memory(bytes.data(), bytes.size(), 2, &model), AFTERGLOW_OK)
        << afterglow_last_error();
  }
  EXPECT_STREQ(afterglow_input(model, 1)->name, "shape");
  EXPECT_STREQ(afterglow_output(model, 0)->name, "y");
  const auto call = [model](int64_t rows) {
    std::vector<float> x{1, 2, 3, 4, 5, 6};
    std::vector<float> y(6);
    Ints asked{rows, -1};
    Ints shape(2);
    const Ints lengths{6, 2};
    const std::array<afterglow_tensor, 2> inputs{{{AFTERGLOW_FLOAT32, 1, lengths.data(), x.data()},
                                                  {AFTERGLOW_INT64, 1, &lengths[1], asked.data()}}};
    const afterglow_status status =
        afterglow_output_shape(model, inputs.data(), 2, 0, shape.data());
    ASSERT_EQ(status, 6 % rows == 0 ? AFTERGLOW_OK : AFTERGLOW_ARGUMENT_ERROR);
    if (status != AFTERGLOW_OK) return;
    EXPECT_EQ(shape, Ints({rows, 6 / rows}));
    const afterglow_tensor output{AFTERGLOW_FLOAT32, 2, shape.data(), y.data()};
    EXPECT_EQ(afterglow_run(model, inputs.data(), 2, &output, 1), AFTERGLOW_OK);
    EXPECT_EQ(y, x);
  };
  {
    std::vector<std::jthread> threads;
    for (int64_t i = 0; i < 8; ++i) threads.emplace_back(call, 1 + (i % 4));
  }
  afterglow_free(model);
}

TEST(OnnxServing, ATruncatedFileIsAFormatError) {
  const std::string bytes = reshaping_model();
  afterglow_model* model = nullptr;
  EXPECT_EQ(afterglow_load_memory(bytes.data(), bytes.size() - 1, 1, &model),
            AFTERGLOW_FORMAT_ERROR);
  EXPECT_THAT(afterglow_last_error(), testing::HasSubstr("truncated"));
}

TEST(OnnxSizes, AChainOfCountsIsLimited) {
  graph::Graph graph;
  const graph::Value number = graph::scalar(graph, DType::I64, 1);
  const Expr n = graph.add_size("n", {0, 100});
  Expr last = n;
  for (int i = 0; i < 1024; ++i) last = graph::bind_count(number, "count", last);
  EXPECT_THAT([&] { graph::bind_count(number, "count", last); }, fails_with("over 1024 sizes"));
  EXPECT_TRUE(always_le(last, n));
  EXPECT_TRUE(always_le(graph::bind_count(number, "count", n), n));
}

/// Some arithmetic on a vector of sizes, in integers or in floats.
graph::Value random_arithmetic(graph::Value sizes, Random& random, int depth) {
  using namespace graph;
  if (depth == 0)
    return random.one_in(3) ? full(sizes.graph(), sizes.type(), random.between(-4, 9)) : sizes;
  const Value a = random_arithmetic(sizes, random, depth - 1);
  const Value b = slice(random_arithmetic(sizes, random, depth - 1), 0, 1, 2, -1);
  const auto rounded = [&](Value x) {
    return convert(map(random.among<Fn>({Fn::Floor, Fn::Ceil, Fn::Neg}), {x}), DType::I64);
  };
  switch (random.between(0, 5)) {
    case 0: return map(random.among<Fn>({Fn::Div, Fn::Rem}), {a, random.between(1, 7)});
    case 1:
      return select(map(random.among<Fn>({Fn::Lt, Fn::Le, Fn::Eq, Fn::Ne}), {a, b}), a + 1, b);
    case 2: return rounded(convert(a, DType::F32) / random.between(1, 7));
    case 3: return rounded(convert(a, DType::F32) * random.among<double>({0.75, 1.5, 0.7}));
    case 4: return concat({sum(a, {0}), slice(b, 0, 0, 1)}, 0);
    default: return map(random.among<Fn>({Fn::Add, Fn::Sub, Fn::Mul, Fn::Min, Fn::Max}), {a, b});
  }
}

TEST(OnnxFolding, SizesAreWhatTheInterpreterComputes) {
  int folded = 0;
  const int count = fuzz_count(300);
  for (int seed = 0; seed < count; ++seed) {
    Random random(seed);
    graph::Graph graph;
    const Shape symbols{graph.add_size("n", {1, 100}), graph.add_size("m", {0, 100})};
    const graph::Value sizes =
        graph::concat({iota(graph, 1, symbols[0]), iota(graph, 1, symbols[1])}, 0);
    graph.add_output(random_arithmetic(sizes, random, 2));
    const std::optional<Shape> known = onnx::Folder({}).known_sizes(graph.outputs()[0]);
    if (!known) continue;
    ++folded;
    for (int call = 0; call < 5; ++call) {
      const Sizes values{symbols, {random.between(1, 20), random.between(0, 20)}};
      EXPECT_EQ(values(*known), interpreter::run(graph, {}, values)[0].values<int64_t>())
          << print(graph);
    }
  }
  EXPECT_GT(folded, count / 2);
}

}  // namespace
}  // namespace afterglow::test
