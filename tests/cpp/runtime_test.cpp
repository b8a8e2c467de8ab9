#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "interpreter/interpreter.h"
#include "support.h"

namespace afterglow::test {
namespace {

constexpr const char* kModel = R"(
  size n in [2, 400]
  %x = input : f32[n, 64]
  %mask = input : f32[n, 1]
  %t = transpose %x axes=[1, 0]
  %scores = matmul %x, %t
  %masked = mul %scores, %mask
  %weights = softmax %masked
  %y = matmul %weights, %x
  return %y)";

class Runtime : public testing::Test {
 protected:
  Runtime()
      : graph(graph::parse(kModel)),
        model(compile(kModel).executable),
        inputs(random_inputs(graph, {130})),
        expected(interpreter::run(graph, inputs, {graph.sizes(), {130}})) {}

  graph::Graph graph;
  std::shared_ptr<const runtime::Executable> model;
  std::vector<Array> inputs;
  std::vector<Array> expected;
};

TEST_F(Runtime, TheNumberOfThreadsDoesNotChangeABit) {
  const std::vector<Array> serial = run(*model, inputs, 1);
  expect_close(serial, expected);
  for (const int threads : {2, 3, 16}) {
    EXPECT_EQ(run(*model, inputs, threads)[0].values<double>(), serial[0].values<double>());
  }
}

TEST_F(Runtime, CallsMayOverlap) {
  std::vector<std::jthread> callers(6);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int i = 0; i < 10; ++i) expect_close(run(*model, inputs), expected);
    });
  }
}

TEST_F(Runtime, AForkedChildStillRuns) {
  const std::vector<double> before = run(*model, inputs)[0].values<double>();
  const pid_t child = fork();
  if (child == 0) _exit(run(*model, inputs)[0].values<double>() == before ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Runtime, InputsMayHaveAnyStrides) {
  inputs[0] = inputs[0].transposed({1, 0}).clone().transposed({1, 0});
  inputs[1] =
      inputs[1].sliced({129, 0}, {-1, 1}, {130, 1}).clone().sliced({129, 0}, {-1, 1}, {130, 1});
  expect_close(run(*model, inputs), expected);
}

TEST_F(Runtime, AMismatchNamesTheArgumentAndBothSides) {
  const auto call = [&](const std::vector<Array>& given) {
    return [=, this] { run(*model, given); };
  };
  const auto floats = [](const Ints& shape) { return Random(0).array(DType::F32, shape); };
  EXPECT_THAT(call({inputs[0]}), fails_with<InputError>("expected 2 tensor arguments, got 1"));
  EXPECT_THAT(call({inputs[0], Random(0).array(DType::I64, {130, 1})}),
              fails_with<InputError>("argument 'mask': expected dtype float32, got int64"));
  EXPECT_THAT(call({floats({130}), inputs[1]}),
              fails_with<InputError>("argument 'x': expected shape (n, 64), got (130)"));
  EXPECT_THAT(call({floats({1, 64}), floats({1, 1})}),
              fails_with<InputError>("with n from 2 to 400, got (1, 64)"));
  EXPECT_THAT(
      call({inputs[0], floats({7, 1})}),
      fails_with<InputError>("argument 'mask': expected shape (n, 1) with n = 130, got (7, 1)"));
}

TEST(Faults, ABadIndexIsAnErrorAndTheModelSurvivesIt) {
  for (const std::string& target : targets()) {
    const auto model =
        compile("%t = input : f32[3]\n%i = input : i64[2]\n%y = gather %t, %i\nreturn %y", target)
            .executable;
    const auto look_up = [&](int64_t index) {
      return run(*model, {Array::from<double>(DType::F32, {3}, {5, 6, 7}),
                          Array::from<int64_t>(DType::I64, {2}, {0, index})});
    };
    for (const int64_t index : {int64_t{3}, int64_t{-1}, INT64_MAX, INT64_MIN}) {
      EXPECT_THAT([&] { look_up(index); }, fails_with<IndexError>("index out of range"));
    }
    EXPECT_THAT(look_up(2)[0].values<double>(), testing::ElementsAre(5, 7));
  }
}

TEST(Targets, AnUnknownNameListsTheKnown) {
  EXPECT_THAT([] { host_target("avx9"); }, fails_with("avx2, baseline"));
}

}  // namespace
}  // namespace afterglow::test
