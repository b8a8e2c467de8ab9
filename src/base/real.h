// Floating-point formulas of sizes, such as `n ** -0.5` or `0.7 * n`.
//
// A formula is kept as it was written and evaluated in double precision, as Python does, because
// rearranging it could move its value across an integer.
#pragma once

#include <compare>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/expr.h"
#include "base/function.h"

namespace afterglow {

/// A number, an integer expression, or a function of other formulas.
class Real {
 public:
  Real(double number);
  explicit Real(const Expr& integer);
  /// Throws UnsupportedError for a function that formulas do not have, and Error for a wrong number
  /// of operands.
  Real(Fn fn, std::vector<Real> operands);

  std::optional<double> number() const;
  /// Null unless it is an integer expression that is not constant.
  const Expr* integer() const;
  /// Empty unless it is a function, which is then `fn()`.
  std::span<const Real> operands() const;
  Fn fn() const;

  /// The integer expressions inside it, from left to right.
  std::vector<Expr> integers() const;
  Real with_integers(const std::function<Expr(const Expr&)>& change) const;

 private:
  struct Node;
  std::shared_ptr<const Node> node_;
};

/// Rounds toward zero, to at most `Range::kInfinity` in size. NaN gives 0. Where the formula is
/// exact in integers, as `ceil(n / 2)` is, so is the result, and it cancels like any other.
Expr truncate(const Real& real);

std::strong_ordering structural_order(const Real& a, const Real& b);

/// Such as "floor(mul(float(n), 0.7))".
std::string to_string(const Real& real);

}  // namespace afterglow
