// The circular functions and their inverses.
#include <numbers>

#include "loops/approximation.h"

namespace afterglow::loops {
namespace {

using std::numbers::pi;

/// An angle as some quarter turns and a rest of at most half of one.
class Angle {
 public:
  // The rest is found in float64. The first part of pi / 2 has 31 bits, so its product is exact.
  explicit Angle(Value x) : x_(x) {
    constexpr double kShifter = 0x1.8p52;
    constexpr double kHigh = 0x1.921FB544p0;
    constexpr double kLow = 0x1.0B4611A626331p-34;
    const Value n = mul_add(wide(x), 2 / pi, kShifter) - kShifter;
    const Value r = narrow(mul_add(n, -kLow, mul_add(n, -kHigh, wide(x))));
    const Value square = r * r;
    quarters_ = x.builder->bits(narrow(n) + 0x1.8p23, DType::I32);
    sine_ = mul_add(r * square, polynomial(square, {-0.16666654, 0.008332137, -0.00019512027}), r);
    sine_ = select(equal(x, 0), x, sine_);
    cosine_ = polynomial(square, {1, -0.5, 0.04166662, -0.0013886637, 2.437934e-05});
  }

  /// Of the angle and `more` quarter turns.
  Value sine(int more) const {
    const Value quarters = quarters_ + more;
    const Value size = select(equal(quarters & 1, 0), sine_, cosine_);
    return select(equal(quarters & 2, 0), size, -size);
  }

  /// `usual` is the result of `fn`, if the angle is small enough for the rest to be accurate.
  Value checked(Value usual, Fn fn) const {
    return or_from_library(0x1p22 < abs(x_), usual, fn, {x_});
  }

 private:
  Value x_;
  Value quarters_;  // in the low bits
  Value sine_;      // of the rest
  Value cosine_;
};

Value circular(Fn fn, Value x) {
  const Angle angle(x);
  return angle.checked(
      fn == Fn::Tan ? angle.sine(0) / angle.sine(1) : angle.sine(fn == Fn::Cos ? 1 : 0), fn);
}

/// Works in the first eighth of the circle, and mirrors that.
Value atan2(Value y, Value x) {
  const Value is_steep = abs(x) < abs(y);
  const Value low = select(is_steep, abs(x), abs(y));
  const Value high = select(is_steep, abs(y), abs(x));
  const Value slope = select(equal(low, high), select(equal(low, 0), low, 1), low / high);
  const Value square = slope * slope;
  const Value tail = polynomial(square, {-0.33333153, 0.19993773, -0.14211056, 0.10666003,
                                         -0.07552211, 0.043211818, -0.0163679, 0.0029206846});
  Value angle = mul_add(slope * square, tail, slope);
  angle = select(is_steep, (pi / 2) - angle, angle);
  return with_sign_of(y, select(has_sign_bit(x), pi - angle, angle));
}

/// Above 1/2, acos(x) is 2 asin(sqrt((1 - x) / 2)).
Value inverse_sine_or_cosine(Fn fn, Value x) {
  const Value is_small = abs(x) <= 0.5;
  const Value square = select(is_small, x * x, (1 - abs(x)) * 0.5);
  const Value sine = select(is_small, abs(x), sqrt(square));
  const Value tail =
      polynomial(square, {0.16666752, 0.074952975, 0.04547038, 0.024179492, 0.04216635});
  const Value angle = mul_add(sine * square, tail, sine);
  if (fn == Fn::Asin) return with_sign_of(x, select(is_small, angle, mul_add(angle, -2, pi / 2)));
  return select(is_small, (pi / 2) - with_sign_of(x, angle),
                select(x < 0, mul_add(angle, -2, pi), angle * 2));
}

}  // namespace

std::optional<Value> circular_family(Fn fn, Value x, Value y) {
  switch (fn) {
    case Fn::Sin:
    case Fn::Cos:
    case Fn::Tan: return circular(fn, x);
    case Fn::Asin:
    case Fn::Acos: return inverse_sine_or_cosine(fn, x);
    case Fn::Atan: return atan2(x, x.builder->literal(DType::F32, 1));
    case Fn::Atan2: return atan2(x, y);
    default: return std::nullopt;
  }
}

}  // namespace afterglow::loops
