#include "base/expr.h"

#include <cmath>

#include "base/sizes.h"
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
  switch (random.between(0, 6)) {
    case 0: return {a.expr + b.expr, a.value + b.value};
    case 1: return {a.expr - b.expr, a.value - b.value};
    case 2: return {a.expr * positive.expr + b.expr, (a.value * positive.value) + b.value};
    case 3: return {a.expr / positive.expr, quotient};
    case 4: return {a.expr % positive.expr, a.value - (quotient * positive.value)};
    case 5: return {min(a.expr, b.expr), std::min(a.value, b.value)};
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

}  // namespace
}  // namespace afterglow::test
