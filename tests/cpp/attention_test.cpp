// Attention's ranges, groups, caps and plans, against the interpreter on the graph as it is
// written.
#include "support.h"

namespace afterglow::test {
namespace {

struct Case {
  std::string name;
  std::string text;
  std::vector<Ints> size_values;
  /// In the description of its kernel.
  std::string decisions;
  /// How many queries a product takes, if that is to be checked.
  int64_t queries = 0;
};

const std::string kConstants = R"(
    %scale = constant [0.4] : f32[]
    %zero = constant [0] : f32[]
    %never = constant [-inf] : f32[]
    %lowest = constant [-3.4028234663852886e38] : f32[]
    %nan = constant [nan] : f32[])";

/// Each query's position is the number of keys before the queries, plus its own.
std::string windowed(std::string_view queries, std::string_view hidden, int window) {
  return fmt::format(R"(
    size n in [0, 4096]
    %q = input : f32[2, {0}, 19]
    %k = input : f32[2, n, 19]
    %v = input : f32[2, n, 21]{1}
    %key = iota shape=[n] starts=[0]
    %keys = reshape %key shape=[1, n, 1]
    %query = iota shape=[{0}] starts=[n - {0}]
    %queries = reshape %query shape=[1, 1, {0}]
    %window = constant [{3}] : i64[]
    %oldest = sub %queries, %window
    %is_past = le %keys, %queries
    %is_recent = lt %oldest, %keys
    %is_seen = and %is_past, %is_recent
    %bias = select %is_seen, %zero, %{2}
    %y = attention %q, %k, %v, %scale, %zero, %bias
    return %y)",
                     queries, kConstants, hidden, window);
}

/// Six heads on two, whose keys are rows of a float16 cache.
std::string cached(std::string_view queries) {
  return fmt::format(R"(
    size n in [1, 4096]
    %q = input : f32[1, 6, {0}, 24]
    %cache = input : f16[700, 2, 24]
    %bias = input : f32[1, 1, n, 1]{1}
    %key = iota shape=[n] starts=[0]
    %three = constant [3] : i64[]
    %slots = xor %key, %three
    %rows = gather %cache, %slots
    %wide = convert %rows dtype=f32
    %heads = transpose %wide axes=[1, 0, 2]
    %open = reshape %heads shape=[1, 2, 1, n, 24]
    %repeated = broadcast %open shape=[1, 2, 3, n, 24]
    %k = reshape %repeated shape=[1, 6, n, 24]
    %y = attention %q, %k, %k, %scale, %nan, %bias
    return %y)",
                     queries, kConstants);
}

std::string capped(std::string_view queries) {
  return fmt::format(R"(
    size n in [1, 4096]
    %q = input : f32[2, {0}, 8]
    %k = input : f32[2, 8, n]
    %v = input : f32[2, n, 5]{1}
    %cap = constant [0.7] : f32[]
    %products = matmul %q, %k
    %scaled = mul %products, %scale
    %ratio = div %scaled, %cap
    %bent = tanh %ratio
    %scores = mul %bent, %cap
    %weights = softmax %scores
    %y = matmul %weights, %v
    return %y)",
                     queries, kConstants);
}

/// Limits from the data, which may be reversed or outside the keys.
std::string limited(std::string_view queries, std::string_view dtype) {
  return fmt::format(R"(
    size n in [0, 4096]
    %q = input : {1}[3, {0}, 6]
    %k = input : {1}[3, n, 6]
    %from = input : f32[3, {0}]
    %to = input : f32[1, {0}]
    %scale = constant [0.4] : {1}[]
    %zero = constant [0] : {1}[]
    %nan = constant [nan] : {1}[]
    %far = constant [300] : f32[]
    %low = mul %from, %far
    %high = mul %to, %far
    %first = convert %low dtype=i64
    %end = convert %high dtype=i64
    %y = attention %q, %k, %k, %scale, %nan, %zero, %zero, %first, %end
    return %y)",
                     queries, dtype);
}

const std::string kWithoutFeatures = R"(
    size n in [0, 4096]
    %q = input : f32[2, 1, 0]
    %k = input : f32[2, n, 0]
    %v = input : f32[2, n, 5])" + kConstants +
                                     R"(
    %y = attention %q, %k, %v, %scale, %zero
    return %y)";

std::vector<Case> cases() {
  const std::vector<Ints> keys{{0}, {1}, {37}, {530}};
  const std::vector<Ints> some_keys = trimmed(keys, 1, 0);
  return {
      {"causal", windowed("n", "never", 5000), keys, "skipping"},
      {"sliding", windowed("70", "never", 30), keys, "skipping"},
      {"hidden_by_the_lowest_number", windowed("70", "lowest", 30), keys, "skipping"},
      {"few_sliding", windowed("5", "never", 300), keys, "few queries"},
      {"few_hidden_by_the_lowest_number", windowed("3", "lowest", 0), keys, "few queries"},
      {"grouped", cached("23"), some_keys, "blocks of", 69},
      {"few_grouped", cached("1"), some_keys, "few queries", 3},
      {"capped", capped("20"), some_keys, "blocks of"},
      {"few_capped", capped("2"), some_keys, "few queries"},
      {"few_without_features", kWithoutFeatures, keys, "few queries"},
      {"limited", limited("40", "f32"), keys, "skipping"},
      {"limited_f64", limited("20", "f64"), keys, "skipping"},
      {"few_limited", limited("7", "f32"), keys, "few queries"},
      {"few_limited_f64", limited("1", "f64"), keys, "few queries"},
  };
}

using Attention = testing::TestWithParam<Case>;

TEST_P(Attention, TakesItsPlanAndMatchesTheInterpreter) {
  const Case& own = GetParam();
  int found = 0;
  const auto inspect = [&](const graph::Graph& graph) {
    for (const graph::Value node : graph.nodes()) {
      if (own.queries == 0 || !name_of(node).ends_with("attention")) continue;
      EXPECT_EQ(node.size(-2), own.queries);
    }
  };
  const compiler::Compiled compiled =
      compiler::compile(graph::parse(own.text), {.inspect_final = inspect});
  for (const compiler::Report::Kernel& kernel : compiled.report.kernels) {
    EXPECT_NE(kernel.kind, "gather");
    if (kernel.kind != "attention") continue;
    ++found;
    EXPECT_THAT(kernel.decisions, testing::HasSubstr(own.decisions));
  }
  EXPECT_EQ(found, 1);
  expect_compiled_matches(own.text, own.size_values);
}

INSTANTIATE_TEST_SUITE_P(, Attention, testing::ValuesIn(cases()),
                         [](const auto& info) { return info.param.name; });

TEST(CausalAttention, NeedsNoMemoryForItsMask) {
  const Expr bytes = compile(windowed("n", "never", 100)).report.arena_bytes;
  EXPECT_LT(bytes.evaluate([](const Atom&) { return 4096; }), 4096 * 64);
}

}  // namespace
}  // namespace afterglow::test
