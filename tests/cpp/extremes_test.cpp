// Axes that are empty only in some calls, and sums that are very long.
#include "interpreter/interpreter.h"
#include "support.h"

namespace afterglow::test {
namespace {

struct Case {
  std::string name;
  std::string text;
};

std::string name_of(const testing::TestParamInfo<Case>& info) { return info.param.name; }

constexpr const char* kWindow = "starts=[2, 2] steps=[1, 1] dilations=[1, 1] window=[3, 3]";

std::string windowed(std::string_view op, int channels, std::string_view weight) {
  return fmt::format(
      "%x = input : f32[1, n, n, {}]\n%w = input : f32[{}]\n%y = {} shape=[n + 2, n + 2] {}",
      channels, weight, op, kWindow);
}

std::string sampled(std::string_view pixels) {
  return fmt::format(R"(
    %x = input : f32[{}]
    %plan = constant [0, 2, 2] : i64[1, 3]
    %lattice = constant [-0.5, -0.5, 0.5, 0, 0, 0.5] : f32[1, 6]
    %y = sample_sum %x, %plan, %lattice)",
                     pixels);
}

using EmptyAxis = testing::TestWithParam<Case>;

TEST_P(EmptyAxis, MatchesTheInterpreterWithinItsBuffers) {
  expect_compiled_matches(
      fmt::format("size n in [0, 99]\n%n = input : u8[n]\n{}\n%z = exp %y\nreturn %z",
                  GetParam().text),
      {{0}, {1}, {2}});
}

INSTANTIATE_TEST_SUITE_P(
    , EmptyAxis,
    testing::Values(
        Case{"gather", "%x = input : f32[n, 300]\n%i = constant [0] : i64[1]\n%y = gather %x, %i"},
        Case{"gather_nothing",
             "%x = input : f32[n]\n%i = iota shape=[n] starts=[0]\n%y = gather %x, %i"},
        Case{"scatter", R"(
    %x = input : f32[n, 300]
    %u = input : f32[1, 300]
    %i = constant [0] : i64[1]
    %y = scatter_add %x, %u, %i)"},
        Case{"sample_no_image", sampled("n, 2, 2, 8")},
        Case{"sample_no_row", sampled("1, n, 2, 8")},
        Case{"sample_no_column", sampled("1, 2, n, 8")}, Case{"pad", R"(
    %x = input : f32[n, 1]
    %fill = constant [2] : f32[]
    %b = broadcast %x shape=[n, 20]
    %y = pad %b, %fill shape=[n + 2, 20] starts=[1, 0])"},
        Case{"concat",
             "%a = input : f32[3, n]\n%b = input : f32[3, 2]\n%y = concat %a, %b, %a axes=[1]"},
        Case{"sum", "%x = input : f32[3, n]\n%y = reduce_sum %x axes=[1]"},
        Case{"product", "%x = input : f32[n, 3]\n%y = reduce_prod %x axes=[0]"},
        Case{"matmul", "%a = input : f32[7, n]\n%b = input : f32[n, 5]\n%y = matmul %a, %b"},
        Case{"attention", R"(
    %q = input : f32[20, 4]
    %k = input : f32[n, 4]
    %scale = constant [1] : f32[]
    %masked = constant [nan] : f32[]
    %y = attention %q, %k, %k, %scale, %masked)"},
        Case{"conv", windowed("conv %x, %w", 16, "2, 16, 3, 3")},
        Case{"conv_of_one_channel", windowed("conv %x, %w", 1, "2, 1, 3, 3")},
        Case{"depthwise", windowed("conv %x, %w", 3, "3, 1, 3, 3")},
        Case{"pool_of_one_channel", windowed("max_pool %x", 1, "")}),
    name_of);

TEST(EmptyImage, IsAllPaddingToWinogradsMethod) {
  const std::string text = fmt::format(R"(
    size n in [0, 99]
    %x = input : f32[1, n, 5, 16]
    %u = input : f32[1, 4, 4, 16, 16]
    %y = winograd_conv %x, %u shape=[n + 2, 7] columns=16 {}
    return %y)",
                                       kWindow);
  expect_compiled_matches(text, {{0}});
}

using LongSum = testing::TestWithParam<Case>;

// Equal terms are the worst case, because their roundings do not cancel.
TEST_P(LongSum, StaysAccurate) {
  constexpr int64_t kTerms = 90'000;
  const std::string text =
      fmt::format("size n in [0, 999999]\n%n = input : u8[n]\n{}\nreturn %y", GetParam().text);
  const graph::Graph graph = graph::parse(text);
  const Sizes sizes{graph.sizes(), {kTerms}};
  std::vector<Array> inputs;
  for (const graph::Value input : graph.inputs())
    inputs.push_back(Array::scalar(input.dtype(), 1.1).broadcast_to(sizes(input.shape())).clone());
  const double exact = interpreter::run(graph, inputs, sizes)[0].item().to_double();
  for (const std::string& target : targets()) {
    const Array result = run(*compile(text, target).executable, inputs)[0];
    EXPECT_NEAR(result.item().to_double(), exact, 4e-5 * exact) << target;
  }
}

INSTANTIATE_TEST_SUITE_P(
    , LongSum,
    testing::Values(
        Case{"fixed_row",
             "%a = input : f32[1, 90000]\n%b = input : f32[90000, 2]\n%y = matmul %a, %b"},
        Case{"varying_rows", "%a = input : f32[12, n]\n%b = input : f32[n, 2]\n%y = matmul %a, %b"},
        Case{"dot", "%a = input : f32[1, n]\n%b = input : f32[n, 1]\n%y = matmul %a, %b"},
        Case{"conv", R"(
    %x = input : f32[1, 9000, 10]
    %w = input : f32[2, 10, 9000]
    %y = conv %x, %w shape=[1] starts=[0] steps=[1] dilations=[1] window=[9000])"},
        Case{"pool", R"(
    %x = input : f32[1, 90000, 2]
    %y = sum_pool %x shape=[1] starts=[0] steps=[1] dilations=[1] window=[90000])"},
        Case{"attention", R"(
    %q = input : f32[1, 1]
    %k = input : f32[n, 1]
    %scale = constant [1] : f32[]
    %y = attention %q, %k, %k, %scale, %scale)"}),
    name_of);

TEST(LongColumn, IsNotPacked) {
  const std::string text =
      "%a = input : f32[1, 99999]\n%b = input : f32[99999, 1]\n%y = matmul %a, %b\nreturn %y";
  EXPECT_LE(compile(text).report.arena_bytes.value(), 64);  // the sums of its parts
}

}  // namespace
}  // namespace afterglow::test
