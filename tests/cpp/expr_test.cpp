#include "base/expr.h"

#include <cmath>

#include "base/real.h"
#include "base/sizes.h"
#include "graph/text.h"
#include "runtime/size_limits.h"
#include "support.h"

namespace afterglow::test {
namespace {

TEST(Expr, EqualPolynomialsCompareEqual) {
  const Expr n = Expr::symbol("n", {1, 100});
  const Expr m = Expr::symbol("m", {1, 100});
  EXPECT_EQ((n + m) * (n - m), n * n - m * m);
  EXPECT_EQ(((n + 1) * m * 6) / (n + 1), m * 6);
  EXPECT_NE(n, Expr::symbol("n", {1, 100}));
}

TEST(Expr, UnflatteningThenFlatteningCancels) {
  const Shape shape{3, 7, Expr::symbol("n", {1, 50}), 5};
  const Expr offset = Expr::counter("i", numel(shape));
  EXPECT_EQ(flatten(unflatten(offset, shape), shape), offset);
}

TEST(Expr, ALaneComesOutOfADivision) {
  const Expr vector = Expr::counter("v", 100);
  const Expr lane = Expr::counter("lane", 16);
  const Expr position = vector * 16 + lane;
  EXPECT_EQ(position / 64, vector / 4);
  EXPECT_EQ((position % 64).stride_of(lane), Expr(1));
  EXPECT_EQ((position % 24).stride_of(lane), std::nullopt);
}

TEST(Expr, ACounterIsBelowItsSymbolicExtent) {
  const Expr n = Expr::symbol("n", {1, 100});
  const Expr row = Expr::counter("row", 9);
  EXPECT_EQ((row * n + Expr::counter("column", n)) / n, row);
  EXPECT_EQ((row * n + Expr::counter("column", n)) / (n * 3), row / 3);
}

TEST(Expr, AVectorStaysInARowOfVaryingLength) {
  const Expr n = Expr::symbol("n", {0, Range::kInfinity});
  const Expr row = Expr::counter("row", 9);
  const Expr lane = Expr::counter("lane", 16);
  const Expr whole = Expr::counter("v", n / 16) * 16 + lane;
  const Expr last = n - n % 16 + Expr::counter("active", n % 16);
  for (const Expr& position : {whole, last}) {
    EXPECT_EQ((row * n + position) / n, row);
    EXPECT_FALSE(always_lt(position + 1, n));
  }
  EXPECT_FALSE(always_lt(Expr::counter("v", ceil_div(n, 16)) * 16 + lane, n));
}

TEST(Expr, OverflowIsAnError) {
  EXPECT_THAT([] { return Expr(INT64_MAX) * 2; }, fails_with("overflows"));
}

/// An expression, with the value that plain arithmetic gives it.
struct Sample {
  Expr expr;
  int64_t value;
};

Sample random_sample(Random& random, const Sizes& sizes, int depth) {
  const auto leaf = [&](int64_t first_symbol, int64_t lowest) -> Sample {
    const int64_t constant = random.between(lowest, 12);
    const int64_t i = random.between(first_symbol, std::ssize(sizes.values) - 1);
    return random.one_in(2) ? Sample{constant, constant}
                            : Sample{sizes.symbols[i], sizes.values[i]};
  };
  if (depth == 0) return leaf(0, -6);
  const Sample a = random_sample(random, sizes, depth - 1);
  const Sample b = random_sample(random, sizes, depth - 1);
  const Sample positive = leaf(3, 1);
  const auto quotient = static_cast<int64_t>(
      std::floor(static_cast<double>(a.value) / static_cast<double>(positive.value)));
  // Some factors are exact in binary and some are not, and each rounding has its own rule.
  const double factor = static_cast<double>(random.between(-20, 20)) / (random.one_in(2) ? 8 : 10);
  const Real scaled(Fn::Mul, {Real(a.expr), factor});
  const double product = static_cast<double>(a.value) * factor;
  const Real shared(Fn::Div, {scaled, Real(positive.expr)});
  const double share = product / static_cast<double>(positive.value);
  const auto rounded = [](const Real& real, double value) -> Sample {
    return {truncate(real), static_cast<int64_t>(value)};
  };
  switch (random.between(0, 11)) {
    case 0: return {a.expr + b.expr, a.value + b.value};
    case 1: return {a.expr - b.expr, a.value - b.value};
    case 2: return {a.expr * positive.expr + b.expr, (a.value * positive.value) + b.value};
    case 3: return {a.expr / positive.expr, quotient};
    case 4: return {a.expr % positive.expr, a.value - (quotient * positive.value)};
    case 5: return {min(a.expr, b.expr), std::min(a.value, b.value)};
    case 6: return rounded(scaled, product);
    case 7: return rounded({Fn::Floor, {shared}}, std::floor(share));
    case 8: return rounded({Fn::Ceil, {scaled}}, std::ceil(product));
    case 9: return rounded({Fn::Round, {shared}}, std::nearbyint(share));
    case 10: return rounded({Fn::Sqrt, {{Fn::Abs, {scaled}}}}, std::sqrt(std::abs(product)));
    default: return {max(a.expr, b.expr), std::max(a.value, b.value)};
  }
}

TEST(Expr, SimplifyingKeepsValuesAndRangesHold) {
  const Expr n = Expr::symbol("n", {1, 9});
  const Shape symbols{Expr::symbol("x", {-9, 9}), Expr::counter("i", 4), Expr::counter("j", n), n};
  Random random(1);
  for (int i = 0; i < 2000; ++i) {
    const int64_t extent = random.between(1, 9);
    const Sizes sizes{
        symbols,
        {random.between(-9, 9), random.between(0, 3), random.between(0, extent - 1), extent}};
    const auto [expr, value] = random_sample(random, sizes, 3);
    ASSERT_EQ(sizes(expr), value) << to_string(expr);
    ASSERT_FALSE(always_lt(expr, value) || always_lt(value, expr)) << to_string(expr);
    ASSERT_LE(expr.range().low, value) << to_string(expr);
    ASSERT_GE(expr.range().high, value) << to_string(expr);
    ASSERT_EQ(sizes(expr.substitute(symbols[0], sizes.values[0])), value) << to_string(expr);
  }
}

TEST(Expr, TextParsesBackToTheSameValues) {
  const Shape symbols{Expr::symbol("x.shape[0]", {-9, 9}), Expr::symbol("min", {0, 3}),
                      Expr::symbol("größe", {0, 8}), Expr::symbol("n", {1, 9})};
  std::string declarations;
  for (const Expr& symbol : symbols) {
    declarations +=
        fmt::format("size {} in [{}, {}]\n", symbol, symbol.range().low, symbol.range().high);
  }
  Random random(2);
  for (int i = 0; i < 500; ++i) {
    Ints values;
    for (const Expr& symbol : symbols)
      values.push_back(random.between(symbol.range().low, symbol.range().high));
    const auto [expr, value] = random_sample(random, {symbols, values}, 1 + (i % 3));
    const graph::Graph parsed = graph::parse(
        fmt::format("{}%i = iota shape=[1] starts=[{}]\nreturn %i", declarations, expr));
    const Sizes sizes{parsed.sizes(), values};
    ASSERT_EQ(sizes(parsed.outputs()[0]->attributes.starts[0]), value) << to_string(expr);
  }
}

TEST(Expr, ExactFormulasAreIntegerArithmetic) {
  const Expr n = Expr::symbol("n", {0, 100});
  EXPECT_EQ(truncate({Fn::Ceil, {{Fn::Div, {Real(n), 3.0}}}}), (n + 2) / 3);
  EXPECT_EQ(truncate({Fn::Mul, {Real(n), 1.5}}), n * 3 / 2);
  EXPECT_EQ(truncate({Fn::Floor, {{Fn::Mul, {Real(n), 0.7}}}}),
            truncate({Fn::Mul, {Real(n), 0.7}}));
}

TEST(Expr, ClampsAreProvedCaseByCase) {
  const Expr n = Expr::symbol("n", {0, 100});
  EXPECT_EQ(min(n, 5), min(5, n));
  EXPECT_TRUE(always_le(max(n - 2, 0), n));
  EXPECT_EQ(max(n - max(n - 2, 0), 0), n - max(n - 2, 0));
  EXPECT_FALSE(always_lt(max(n - 2, 0), n));
}

TEST(Expr, QuotientsBySeveralDivisorsAreRelated) {
  const Expr n = Expr::symbol("n", {.low = 0});
  const Expr padding = ceil_div(n, 6) * 3 - ceil_div(n, 2);
  EXPECT_TRUE(always_le(0, padding) && always_le(padding, 2));
  EXPECT_FALSE(always_le(1, padding) || always_le(padding, 1));

  const Shape symbols{n};
  Random random(3);
  int proved = 0;
  for (int i = 0; i < 5000; ++i) {
    Expr excess = random.between(-6, 2);
    for (int term = 0; term < 3; ++term)
      excess += (n + random.between(0, 5)) / random.between(1, 6) * random.between(-3, 3);
    if (!always_le(excess, 0)) continue;
    ++proved;
    for (int64_t value = 0; value < 130; ++value)
      ASSERT_LE((Sizes{symbols, {value}}(excess)), 0) << to_string(excess);
  }
  EXPECT_GT(proved, 1000);
}

TEST(SizeLimits, ConditionsBecomeRangesAndHoles) {
  const Expr n = Expr::symbol("n", {0, Range::kInfinity});
  const Expr m = Expr::symbol("m", {0, 50});
  const runtime::SizeLimits limits =
      runtime::limits_of({.sizes = {n, m},
                          .conditions = {at_least(n, 3), different(n / 14, 37), at_most(n, 1000),
                                         at_most(m, n * 20), same(n % 2, 0), at_most(m, n)}});
  const auto& [name, range, holes] = limits.sizes.at(0);
  EXPECT_EQ(std::pair(range.low, range.high), std::pair(int64_t{3}, int64_t{1000}));
  ASSERT_EQ(holes.size(), 1);
  EXPECT_EQ(std::pair(holes[0].low, holes[0].high), std::pair(int64_t{518}, int64_t{531}));
  EXPECT_THAT(limits.conditions, testing::ElementsAre("n == 2*(n//2)", "n >= m"));
}

}  // namespace
}  // namespace afterglow::test
