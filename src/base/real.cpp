#include "base/real.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <tuple>

#include "base/error.h"

namespace afterglow {

struct Real::Node {
  std::optional<double> number;
  std::optional<Expr> integer;
  Fn fn = Fn::Add;
  std::vector<Real> operands;
};

namespace {

constexpr double kEndless = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// As generated code computes it. `b` is for functions of two operands.
double evaluate(Fn fn, double a, double b) {
  switch (fn) {
    case Fn::Abs: return std::abs(a);
    case Fn::Sqrt: return std::sqrt(a);
    case Fn::Floor: return std::floor(a);
    case Fn::Ceil: return std::ceil(a);
    case Fn::Trunc: return std::trunc(a);
    case Fn::Round: return std::nearbyint(a);
    case Fn::Exp: return std::exp(a);
    case Fn::Log: return std::log(a);
    case Fn::Log2: return std::log2(a);
    case Fn::Tanh: return std::tanh(a);
    case Fn::Sin: return std::sin(a);
    case Fn::Cos: return std::cos(a);
    case Fn::Tan: return std::tan(a);
    case Fn::Asin: return std::asin(a);
    case Fn::Acos: return std::acos(a);
    case Fn::Atan: return std::atan(a);
    case Fn::Sinh: return std::sinh(a);
    case Fn::Cosh: return std::cosh(a);
    case Fn::Add: return a + b;
    case Fn::Mul: return a * b;
    case Fn::Div: return a / b;
    case Fn::Pow: return std::pow(a, b);
    case Fn::Min: return std::isunordered(a, b) ? kNaN : std::min(a, b);
    case Fn::Max: return std::isunordered(a, b) ? kNaN : std::max(a, b);
    default: fail<UnsupportedError>("a size cannot be computed with {}", fn);
  }
}

int64_t to_integer(double number) {
  constexpr auto kMost = static_cast<double>(Range::kInfinity);
  return std::isnan(number) ? 0 : static_cast<int64_t>(std::clamp(number, -kMost, kMost));
}

// Bounds.

/// Holds every value but NaN.
struct Interval {
  double low = -kEndless;
  double high = kEndless;
};

/// Whether `fn` takes its extremes at the ends of these intervals.
bool is_monotonic(Fn fn, Interval a, Interval b) {
  switch (fn) {
    case Fn::Floor:
    case Fn::Ceil:
    case Fn::Trunc:
    case Fn::Round:
    case Fn::Sqrt:
    case Fn::Add:
    case Fn::Mul:
    case Fn::Min:
    case Fn::Max: return true;
    case Fn::Abs: return a.low >= 0;
    case Fn::Div: return b.low > 0 || b.high < 0;
    default: return false;  // the library's functions are only nearly so
  }
}

Interval bounds(const Real& real) {
  if (const std::optional<double> number = real.number()) return {*number, *number};
  if (const Expr* integer = real.integer()) {
    const auto [low, high] = integer->range();
    return {low <= -Range::kInfinity ? -kEndless : static_cast<double>(low),
            high >= Range::kInfinity ? kEndless : static_cast<double>(high)};
  }
  const Fn fn = real.fn();
  const Interval a = bounds(real.operands().front());
  const Interval b = real.operands().size() == 1 ? a : bounds(real.operands().back());
  const bool is_never_negative = fn == Fn::Abs || fn == Fn::Sqrt || fn == Fn::Exp ||
                                 ((fn == Fn::Mul || fn == Fn::Pow) && a.low >= 0 && b.low >= 0);
  const Interval loose = is_never_negative ? Interval{.low = 0} : Interval();
  if (!is_monotonic(fn, a, b)) return loose;
  const std::array corners{evaluate(fn, a.low, b.low), evaluate(fn, a.low, b.high),
                           evaluate(fn, a.high, b.low), evaluate(fn, a.high, b.high)};
  if (std::ranges::any_of(corners, [](double x) { return std::isnan(x); })) return loose;
  return {std::ranges::min(corners), std::ranges::max(corners)};
}

/// Finite operands give these functions a number. Any other formula might be NaN.
bool is_always_a_number(const Real& real) {
  if (const std::optional<double> number = real.number()) return std::isfinite(*number);
  if (real.integer() != nullptr) return true;
  const auto is_finite = [](const Real& operand) {
    const auto [low, high] = bounds(operand);
    return is_always_a_number(operand) && std::isfinite(low) && std::isfinite(high);
  };
  const Interval last = bounds(real.operands().back());
  return std::ranges::all_of(real.operands(), is_finite) && is_monotonic(real.fn(), last, last) &&
         (real.fn() != Fn::Sqrt || last.low >= 0);
}

Range range_of(const Real& real) {
  const auto [low, high] = bounds(real);
  const Range range{to_integer(low), to_integer(high)};
  if (is_always_a_number(real)) return range;
  return {std::min<int64_t>(range.low, 0), std::max<int64_t>(range.high, 0)};
}

// Formulas that are exact.

struct Fraction {
  Expr above;
  Expr below = 1;  // positive
};

std::optional<Expr> exact_integer(const Real& real);

/// Sums and products of integers and of a few binary places, which doubles hold without rounding.
std::optional<Fraction> exact_fraction(const Real& real) {
  constexpr int64_t kFinest = 1024;
  if (const std::optional<double> number = real.number()) {
    const double scaled = *number * kFinest;
    if (scaled != std::floor(scaled) || std::abs(scaled) > 0x1p30) return std::nullopt;
    const auto whole = static_cast<int64_t>(scaled);
    const int64_t common = std::gcd(whole, kFinest);
    return Fraction{whole / common, kFinest / common};
  }
  if (real.operands().size() != 2) {
    const std::optional<Expr> whole = exact_integer(real);
    return whole ? std::optional(Fraction{*whole}) : std::nullopt;
  }
  if (real.fn() != Fn::Add && real.fn() != Fn::Mul) return std::nullopt;
  const std::optional<Fraction> a = exact_fraction(real.operands()[0]);
  const std::optional<Fraction> b = exact_fraction(real.operands()[1]);
  if (!a || !b || always_lt(kFinest, a->below * b->below)) return std::nullopt;
  return Fraction{
      real.fn() == Fn::Mul ? a->above * b->above : a->above * b->below + b->above * a->below,
      a->below * b->below};
}

/// A quotient is rounded, but never across an integer.
std::optional<Fraction> exact_quotient(const Real& real) {
  if (real.operands().empty() || real.fn() != Fn::Div) return exact_fraction(real);
  const std::optional<Fraction> a = exact_fraction(real.operands()[0]);
  const std::optional<Fraction> b = exact_fraction(real.operands()[1]);
  if (!a || !b || !always_lt(0, b->above)) return std::nullopt;
  return Fraction{a->above * b->below, a->below * b->above};
}

std::optional<Expr> exactly_rounded(Fn rounding, const Real& real) {
  if (rounding != Fn::Floor && rounding != Fn::Ceil && rounding != Fn::Trunc) return std::nullopt;
  const std::optional<Fraction> exact = exact_quotient(real);
  if (!exact) return std::nullopt;
  const auto& [above, below] = *exact;
  if (rounding == Fn::Floor) return above / below;
  if (rounding == Fn::Ceil) return ceil_div(above, below);
  return below == 1 ? above : max(above, 0) / below - max(-above, 0) / below;
}

std::optional<Expr> exact_integer(const Real& real) {
  if (const Expr* integer = real.integer()) return *integer;
  return exactly_rounded(real.fn(), real.operands()[0]);
}

}  // namespace

Real::Real(double number) : node_(std::make_shared<const Node>(Node{.number = number})) {}

Real::Real(const Expr& integer)
    : node_(std::make_shared<const Node>(integer.is_constant()
                                             ? Node{.number = static_cast<double>(integer.value())}
                                             : Node{.integer = integer})) {}

Real::Real(Fn fn, std::vector<Real> operands) {
  require(operands.size() == info(fn).arity, "{} takes {} operands", fn, info(fn).arity);
  const std::optional<double> a = operands.front().number();
  const std::optional<double> b = operands.back().number();
  const double value = evaluate(fn, a.value_or(0), b.value_or(0));
  node_ = std::make_shared<const Node>(a && b ? Node{.number = value}
                                              : Node{.fn = fn, .operands = std::move(operands)});
}

std::optional<double> Real::number() const { return node_->number; }

const Expr* Real::integer() const { return node_->integer ? &*node_->integer : nullptr; }

std::span<const Real> Real::operands() const { return node_->operands; }

Fn Real::fn() const { return node_->fn; }

std::vector<Expr> Real::integers() const {
  if (node_->integer) return {*node_->integer};
  std::vector<Expr> found;
  for (const Real& operand : operands())
    std::ranges::copy(operand.integers(), std::back_inserter(found));
  return found;
}

Real Real::with_integers(const std::function<Expr(const Expr&)>& change) const {
  if (node_->number) return *this;
  if (node_->integer) return Real(change(*node_->integer));
  std::vector<Real> changed;
  for (const Real& operand : operands()) changed.push_back(operand.with_integers(change));
  return {fn(), std::move(changed)};
}

Expr truncate(const Real& real) {
  if (const std::optional<double> number = real.number()) return to_integer(*number);
  if (const std::optional<Expr> exact = exactly_rounded(Fn::Trunc, real)) return *exact;
  // One spelling for each value, so that equal sizes compare equal.
  const bool truncates =
      real.fn() == Fn::Trunc || (real.fn() == Fn::Floor && bounds(real.operands()[0]).low >= 0);
  if (truncates) return truncate(real.operands()[0]);
  uint64_t age = 0;
  for (const Expr& integer : real.integers()) age = std::max(age, integer.age());
  return Expr(std::make_shared<const Atom>(Atom{.kind = Atom::Kind::Truncated,
                                                .age = age,
                                                .range = range_of(real),
                                                .real = std::make_shared<const Real>(real)}));
}

std::strong_ordering structural_order(const Real& a, const Real& b) {
  const auto head = [](const Real& x) {
    return std::tuple(x.operands().size(), x.integer() != nullptr, x.fn(),
                      std::bit_cast<uint64_t>(x.number().value_or(0)));
  };
  if (const auto order = head(a) <=> head(b); order != 0) return order;
  if (a.integer() != nullptr) return structural_order(*a.integer(), *b.integer());
  return std::lexicographical_compare_three_way(
      a.operands().begin(), a.operands().end(), b.operands().begin(), b.operands().end(),
      [](const Real& x, const Real& y) { return structural_order(x, y); });
}

std::string to_string(const Real& real) {
  if (const std::optional<double> number = real.number()) return fmt::to_string(*number);
  if (const Expr* integer = real.integer()) return fmt::format("float({})", *integer);
  return fmt::format("{}({})", real.fn(), fmt::join(real.operands(), ", "));
}

}  // namespace afterglow
