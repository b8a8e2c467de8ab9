// The work on constants and weights that is taken out of calls, and sizes that a caller gives.
#include "graph/builders.h"
#include "interpreter/interpreter.h"
#include "support.h"

namespace afterglow::test {
namespace {

using namespace graph;

TEST(Preparation, TakesTheWorkThatDependsOnlyOnWeights) {
  const std::string text = R"(
    %x = input : f32[5, 70]
    %w = weight : f32[90, 70]
    %b = weight : f32[1, 90]
    %small = tanh %w
    %turned = transpose %small axes=[1, 0]
    %p = matmul %x, %turned
    %y = add %p, %b
    return %y)";
  const Graph graph = parse(text);
  EXPECT_EQ(print(parse(print(graph))), print(graph));
  const compiler::Compiled compiled = compile(text);
  EXPECT_EQ(compiled.report.kernels.size(), 1);
  ASSERT_EQ(compiled.prepared_from, std::vector<size_t>{1});

  const std::vector<Array> inputs = random_inputs(graph);
  const auto prepare = [&] {
    return compiler::prepare(*compiled.preparation, std::array{inputs[1].view()}, {});
  };
  expect_close(run(*compiled.executable, joined(inputs, prepare())),
               interpreter::run(graph, inputs));
}

TEST(Preparation, SharesEqualBlocks) {
  const compiler::Compiled negation = compile("%w = input : f32[20000]\n%y = neg %w\nreturn %y");
  const auto prepare = [&](uint64_t seed) {
    const Array weight = Random(seed).array(DType::F32, {20000});
    return compiler::prepare(*negation.executable, std::array{weight.view()}, {})[0];
  };
  const Array first = prepare(1);
  EXPECT_EQ(prepare(1).view().data, first.view().data);
  EXPECT_NE(prepare(2).view().data, first.view().data);
}

TEST(Preparation, LeavesAFailingConstantToTheCall) {
  Graph graph;
  const Value table = graph.add_constant(Random(0).array(DType::F32, {2, 5000}));
  const Value row = gather(table, {scalar(graph, DType::I64, 2)});
  graph.add_output(graph.add_input("x", row.type()) + row);
  const std::vector<Array> inputs = random_inputs(graph);
  const compiler::Compiled compiled = compiler::compile(std::move(graph), {});
  EXPECT_THAT([&] { run(*compiled.executable, inputs); }, fails_with<IndexError>("out of range"));
}

TEST(Signature, ReadsDerivedSizesAndTakesTheRest) {
  const compiler::Compiled compiled = compile(R"(
    size n in [1, 9]
    size m in [0, 20]
    %x = input : i64[2*n + 1]
    %y = iota shape=[m - n] starts=[0]
    return %y)");
  const runtime::Signature& signature = compiled.executable->signature();
  const auto bind = [&](int64_t length, int64_t m) {
    const Array x(DType::I64, {length});
    return signature.bind(std::array{x.view()}, std::array{m}).values;
  };
  EXPECT_EQ(signature.given_sizes().size(), 1);
  EXPECT_EQ(bind(7, 5), (Ints{3, 5}));
  EXPECT_THAT([&] { bind(8, 5); }, fails_with<InputError>("argument 'x'"));
  EXPECT_THAT([&] { bind(7, 21); }, fails_with<InputError>("m from 0 to 20"));
  EXPECT_THAT([&] { bind(7, 2); }, fails_with<InputError>("too small"));
}

}  // namespace
}  // namespace afterglow::test
