#include "loops/math.h"

#include <ranges>

#include "loops/approximation.h"

namespace afterglow::loops {
namespace {

/// In float64, the whole quotient and the rest are exact while the quotient has at most 29 bits.
Value remainder(Value x, Value y) {
  const Value quotient = apply(Fn::Trunc, {wide(x) / wide(y)});
  const Value rest = with_sign_of(x, narrow(wide(x) - quotient * wide(y)));
  return or_from_library(abs(y) * 0x1p28 < abs(x), select(abs(x) < abs(y), x, rest), Fn::Rem,
                         {x, y});
}

Value hypot(Value x, Value y) {
  return select(equal(abs(x), kInfinity) | equal(abs(y), kInfinity), kInfinity,
                narrow(sqrt(mul_add(wide(x), wide(x), wide(y) * wide(y)))));
}

}  // namespace

Value polynomial(Value x, const std::vector<double>& coefficients) {
  Value sum = x.builder->literal(x.type.element, coefficients.back());
  for (const double c : coefficients | std::views::reverse | std::views::drop(1))
    sum = mul_add(sum, x, c);
  return sum;
}

Value or_from_library(Value unusual, Value usual, Fn fn, const std::vector<Value>& operands) {
  Builder& b = *usual.builder;
  const Variable result = b.variable(usual);
  b.when(b.any(unusual), [&] { b.assign(result, select(unusual, b.apply(fn, operands), usual)); });
  return b.read(result);
}

Value compute(Fn fn, const std::vector<Value>& operands) {
  const auto [x, y] = std::pair(operands.at(0), operands.back());
  if (x.type.element == DType::F64 && fn == Fn::Exp) return exp_of_float64(x);
  if (x.type.element == DType::F32) {
    if (fn == Fn::Rem) return remainder(x, y);
    if (fn == Fn::Hypot) return hypot(x, y);
    for (const auto family : {exponential_family, circular_family}) {
      if (const std::optional<Value> result = family(fn, x, y)) return *result;
    }
  }
  return x.builder->apply(fn, operands);
}

bool is_slow(Fn fn) {
  return (Fn::Exp <= fn && fn <= Fn::Lgamma) || fn == Fn::Pow || fn == Fn::Atan2;
}

// Adding 1.5 * 2^23 leaves it in the low bits.
Value round_small(Value x) { return x.builder->bits(x + 0x1.8p23, DType::I32) - 0x4B400000; }

}  // namespace afterglow::loops
