// Exponentials, logarithms, and the functions that are made of them.
#include <cmath>
#include <numbers>

#include "loops/approximation.h"
#include "loops/math.h"

namespace afterglow::loops {
namespace {

constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 355.0 / 512;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

Value power_of_two(Value exponent) {
  return exponent.builder->bits((exponent + kExponentBias) << kMantissaBits, DType::F32);
}

/// x * 2^n for a whole n from -252 to 254, rounded once.
Value scale(Value x, Value n) {
  Builder& b = *x.builder;
  if (b.target().has_ldexp && x.type.lanes == b.target().lanes()) return b.ldexp(x, n);
  const Value whole = round_small(n);
  const Value half = whole >> 1;
  return x * power_of_two(half) * power_of_two(whole - half);
}

Value octaves(Value x) { return mul_add(x, std::numbers::log2e, 0x1.8p23) - 0x1.8p23; }
Value rest_of(Value x, Value n) { return mul_add(n, -kLn2Low, mul_add(n, -kLn2High, x)); }

/// Up to ln 2 / 2 in size.
Value exp_of_small(Value r) {
  return polynomial(r, {1, 1, 0.49999994, 0.1666652, 0.041668393, 0.008368756, 0.0013814517});
}

Value expm1_of_small(Value r) {
  return mul_add(r * r,
                 polynomial(r, {0.49999997, 0.16666539, 0.04166722, 0.008367173, 0.0013882398}), r);
}

Value exp(Value x) {
  x = minimum(maximum(x, -104), 89);  // beyond these the result is 0 or infinity anyway
  const Value n = octaves(x);
  return scale(exp_of_small(rest_of(x, n)), n);
}

/// For an exponential that need not be subnormal: n goes from -127, for 0, to 128, for infinity.
struct NormalOctave {
  static NormalOctave of_any(Value x) { return NormalOctave(minimum(maximum(x, -88), 89)); }

  explicit NormalOctave(Value in_range) : x(in_range) {
    constexpr double kShifter =
        0x1.8p23 + kExponentBias;  // leaves n's exponent field in the low bits
    Builder& b = *x.builder;
    const Value shifted = mul_add(x, std::numbers::log2e, kShifter);
    n = shifted - kShifter;
    power = b.bits(b.bits(shifted, DType::I32) << kMantissaBits, DType::F32);
  }

  Value x;
  Value n;
  Value power;  // 2^n
};

/// Half of it is made first, since 2^n alone may overflow.
Value expm1(Value x) {
  const Value clamped = minimum(maximum(x, -18), 89);
  const Value n = octaves(clamped);
  const Value rest = expm1_of_small(rest_of(clamped, n));
  const Value half = power_of_two(round_small(n) - 1);
  return select(abs(x) < 0x1p-25, x, mul_add(half, rest, half - 0.5) * 2);
}

/// A positive x as 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
struct Octave {
  explicit Octave(Value x) {
    constexpr int32_t kSqrtHalfBits = 0x3F3504F3;
    Builder& b = *x.builder;
    const Value subnormal = x < std::numeric_limits<float>::min();
    const Value bits = b.bits(select(subnormal, x * 0x1p23, x), DType::I32);
    const Value exponent = (bits - kSqrtHalfBits) >> kMantissaBits;
    f = b.bits(bits - (exponent << kMantissaBits), DType::F32) - 1;
    n = b.convert(select(subnormal, exponent - kMantissaBits, exponent), DType::F32);
  }

  /// (log(1 + f) - f) / f^2
  Value tail() const {
    return polynomial(f, {-0.5, 0.3333333, -0.25000823, 0.20001236, -0.166233, 0.14201504,
                          -0.13160501, 0.1276366, -0.07636321});
  }

  Value n;
  Value f;
};

/// `logarithm` where x has an ordinary one.
Value with_special_logarithms(Value x, Value logarithm) {
  const Value special = select(x < 0, kNan, select(equal(x, 0), -kInfinity, x));
  return select((0 < x) & (x < kInfinity), logarithm, special);
}

Value log(Value x) {
  const Octave o(x);
  return with_special_logarithms(
      x, mul_add(o.n, kLn2High, mul_add(o.f * o.f, o.tail(), o.n * kLn2Low) + o.f));
}

/// Powers of the base give whole numbers, which programs round down. For 10, that takes a product
/// of n with log10(2) in two parts, as for ln 2.
Value log_to_base(Value x, double base) {
  const double per_octave = 1 / std::log2(base);
  const double high = std::round(per_octave * 512) / 512;
  const double unit = 1 / std::log(base);
  const Octave o(x);
  const Value small = mul_add(o.f * o.f * o.tail(), unit, o.n * (per_octave - high));
  return with_special_logarithms(x, mul_add(o.n, high, mul_add(o.f, unit, small)));
}

/// The second term makes up for the rounding of 1 + x.
Value log1p(Value x) {
  const Value sum = 1 + x;
  const Value lost = select((0 < sum) & (sum < 0x1p24), (x - (sum - 1)) / sum, 0);
  return select(equal(sum, 1), x, log(sum) + lost);
}

/// In float64 and to 12 digits, for a positive and finite float32. log(1 + f) is 2 atanh(s).
Value precise_log(Value x) {
  const Octave o(x);
  const Value s = wide(o.f) / (wide(o.f) + 2);
  const Value series =
      polynomial(s * s, {2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13});
  return mul_add(s, series, wide(o.n) * std::numbers::ln2);
}

/// In float64, from so many terms of Taylor's series. Two factors reach the subnormal numbers.
Value exp_by_series(Value x, int terms) {
  constexpr double kShifter = 0x1.8p52;
  // NOLINTNEXTLINE(modernize-use-std-numbers): only the first bits of ln 2
  constexpr double kHigh = 0x1.62E42FEEp-1;
  constexpr double kLow = 0x1.A39EF35793C76p-33;
  std::vector<double> coefficients{1};
  for (int i = 1; i < terms; ++i) coefficients.push_back(coefficients.back() / i);
  Builder& b = *x.builder;
  const auto power = [&](Value n) {
    return b.bits(b.bits(n + (kShifter + 1023), DType::I64) << 52, DType::F64);
  };
  x = minimum(maximum(x, -746), 710);
  const Value n = mul_add(x, std::numbers::log2e, kShifter) - kShifter;
  const Value half = mul_add(n, 0.5, kShifter) - kShifter;
  return polynomial(mul_add(n, -kLow, mul_add(n, -kHigh, x)), coefficients) * power(half) *
         power(n - half);
}

Value pow(Value x, Value y) {
  const Value size = abs(x);
  const Value logarithm = select((0 < size) & (size < kInfinity), precise_log(size),
                                 wide(select(equal(size, 0), -kInfinity, size)));
  const Value result =
      select(equal(size, 1), 1, narrow(exp_by_series(logarithm * wide(y), /*terms=*/10)));
  const auto is_whole = [](Value v) { return equal(apply(Fn::Trunc, {v}), v); };
  const Value flips = has_sign_bit(x) & is_whole(y) & ~is_whole(y * 0.5);
  const Value is_complex = (-kInfinity < x) & (x < 0) & ~is_whole(y);
  return select(equal(y, 0), 1, select(is_complex, kNan, select(flips, -result, result)));
}

/// From there on sinh and cosh are exp(x) / 2, which is finite for a little longer than exp(x).
constexpr double kNearOverflow = 80;

Value sinh(Value x) {
  const Value is_huge = kNearOverflow < abs(x);
  const Value t = expm1(select(is_huge, abs(x) * 0.5, abs(x)));
  return with_sign_of(x, select(is_huge, t * 0.5 * t, (t + t / (t + 1)) * 0.5));
}

Value cosh(Value x) {
  const Value is_huge = kNearOverflow < abs(x);
  const Value t = exp(select(is_huge, abs(x) * 0.5, abs(x)));
  return select(is_huge, t * 0.5 * t, mul_add(t, 0.5, 0.5 / t));
}

/// log(1 + excess), which for a huge x is log(2 x). There `excess` may have overflowed.
Value area(Value x, Value excess) {
  const Value is_huge = 0x1p26 < x;
  return log1p(select(is_huge, x, excess)) +
         select(is_huge, std::numbers::ln2, x.builder->literal(DType::F32, 0));
}

Value asinh(Value x) {
  return with_sign_of(x, area(abs(x), abs(x) + x * x / (1 + sqrt(mul_add(x, x, 1)))));
}

Value acosh(Value x) { return select(x < 1, kNan, area(x, (x - 1) + sqrt((x - 1) * (x + 1)))); }

Value atanh(Value x) { return with_sign_of(x, log1p(abs(x) * 2 / (1 - abs(x))) * 0.5); }

/// An odd polynomial below 0.625, where 1 - 2 / (exp(2|x|) + 1) would cancel.
Value tanh(Value x) {
  const Value square = x * x;
  const Value near =
      x * polynomial(square, {1, -0.33333284, 0.13331491, -0.053743497, 0.020650588, -0.005717045});
  const Value size = abs(x);
  const Value far = 1 - (2 / (normal_exp(size + size) + 1));
  return select(size < 0.625, near, select(x < 0, -far, far));
}

/// -expm1(x P(x)) below 3.93, from where the result rounds to 1. The small part comes last, so
/// that GELU's 1 + erf(x) keeps all the digits that it can for a negative x.
Value erf(Value x) {
  const Value size = minimum(abs(x), 3.93);
  const Value exponent =
      size * polynomial(size, {-1.1283792, -0.63661647, -0.10281445, 0.019321827, -0.00020586805,
                               -0.0012516403, 0.0003809641, -4.0703067e-05});
  const NormalOctave o(exponent);
  const Value rest = expm1_of_small(mul_add(o.n, -std::numbers::ln2, exponent));
  return with_sign_of(x, mul_add(-o.power, rest, 1 - o.power));
}

/// t exp(-x^2 + P(t)) for t = 2 / (2 + |x|). The square of x's first 12 bits is exact.
Value erfc(Value x) {
  Builder& b = *x.builder;
  const Value size = minimum(abs(x), 10.2);  // from where it is 0
  const Value head = b.bits(b.bits(size, DType::I32) & ~0xFFF, DType::F32);
  const Value t = 2 / (2 + size);
  const Value p =
      polynomial(t - 0.5, {-0.67179406, 1.3452864, 0.18937089, -0.37515962, -0.15781862, 0.28208098,
                           0.109487794, -0.29232252, -0.012239725, 0.25895154, -0.13638858});
  const Value tail = t * normal_exp(mul_add(head - size, head + size, p)) * exp(-(head * head));
  return select(x < 0, 2 - tail, tail);
}

/// The logarithm of a float64, from that of the nearest float32.
Value wide_log(Value x) { return precise_log(narrow(x)) + (x / wide(narrow(x)) - 1); }

/// A polynomial around the zeros at 1 and 2, and elsewhere Stirling's series, 4 further on. Below 0
/// it is reflected: gamma(x) gamma(1 - x) sin(pi x) = pi. One logarithm serves all the factors.
Value lgamma(Value x) {
  using std::numbers::pi;
  const Value is_negative = x < 0;
  const Value is_low = x < 1.5;
  const Value is_near = (0.5 <= x) & (x <= 2.5);
  const Value y = select(is_negative, 1 - wide(x), wide(x));
  const Value f = y - select(is_low, 1, x.builder->literal(DType::F64, 2));
  const Value near =
      f * polynomial(f, {0.422784335, 0.32246703, -0.06735222, 0.020581601, -0.007387427,
                         0.0028790566, -0.0011778421, 0.0005698217, -0.00026985098});

  const Value z = y + 4;
  const Value series = polynomial(1 / (z * z), {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680}) / z;
  const Value stirling = mul_add(z - 0.5, wide_log(z), series - z) + (std::log(2 * pi) / 2);
  const Value rising = y * (y + 1) * (y + 2) * (y + 3);

  const Value turn = wide(abs(x - apply(Fn::Round, {x})));
  std::vector<double> sine{1};  // over pi
  for (int i = 2; i < 16; i += 2) sine.push_back(-sine.back() * pi * pi / (i * (i + 1)));
  const Value factor =
      select(is_near, select(is_low, y, 1),
             select(is_negative, turn * polynomial(turn * turn, sine) / rising, rising));
  const Value usual =
      narrow(select(is_near, near, select(is_negative, -stirling, stirling)) - wide_log(factor));
  // The reflection has zeros of its own, and poles.
  const Value is_safe = (0x1p-60 < abs(x)) & (abs(x) < 0x1p20) &
                        (~is_negative | ((0 < turn) & (0x1p-6 < abs(usual))));
  return or_from_library(~is_safe, usual, Fn::Lgamma, {x});
}

}  // namespace

std::optional<Value> exponential_family(Fn fn, Value x, Value y) {
  switch (fn) {
    case Fn::Exp: return exp(x);
    case Fn::Expm1: return expm1(x);
    case Fn::Log: return log(x);
    case Fn::Log1p: return log1p(x);
    case Fn::Log2: return log_to_base(x, 2);
    case Fn::Log10: return log_to_base(x, 10);
    case Fn::Pow: return pow(x, y);
    case Fn::Sinh: return sinh(x);
    case Fn::Cosh: return cosh(x);
    case Fn::Tanh: return tanh(x);
    case Fn::Asinh: return asinh(x);
    case Fn::Acosh: return acosh(x);
    case Fn::Atanh: return atanh(x);
    case Fn::Erf: return erf(x);
    case Fn::Erfc: return erfc(x);
    case Fn::Lgamma: return lgamma(x);
    default: return std::nullopt;
  }
}

Value exp_of_float64(Value x) { return exp_by_series(x, /*terms=*/14); }

Value exp2(Value x) {
  if (x.type.element != DType::F32) return apply(Fn::Pow, {2, x});
  x = minimum(maximum(x, -151), 129);
  const Value n = (x + 0x1.8p23) - 0x1.8p23;
  return scale(exp_of_small((x - n) * std::numbers::ln2), n);
}

Value normal_exp(Value x) {
  if (x.type.element != DType::F32) return compute(Fn::Exp, {x});
  const auto o = NormalOctave::of_any(x);
  return exp_of_small(rest_of(o.x, o.n)) * o.power;
}

// Sigmoids are much of a mobile network's time, and each step saved is a tenth of theirs.
Value one_plus_exp(Value x) {
  if (x.type.element != DType::F32) return 1 + compute(Fn::Exp, {x});
  const auto o = NormalOctave::of_any(x);
  const Value rest =
      polynomial(rest_of(o.x, o.n), {1, 0.9999997, 0.4999915, 0.16667636, 0.04189793, 0.008290315});
  return mul_add(rest, o.power, 1);
}

}  // namespace afterglow::loops
