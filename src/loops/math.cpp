// The coefficients are minimax fits to relative error, by Lawson's iteration, on the intervals
// named. Each fit is good to 2e-8 or better, so rounding in float32 sets the error bounds.
#include "loops/math.h"

#include <bit>
#include <limits>
#include <numbers>
#include <numeric>
#include <ranges>

namespace afterglow::loops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 355.0 / 512;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

/// Coefficients from the constant term up.
Value polynomial(Value x, std::initializer_list<double> coefficients) {
  Value sum = x.builder->literal(DType::F32, *std::rbegin(coefficients));
  for (const double c : coefficients | std::views::reverse | std::views::drop(1)) {
    sum = mul_add(sum, x, c);
  }
  return sum;
}

/// x * 2^n for a whole n from -252 to 254, rounded once.
Value scale(Value x, Value n) {
  Builder& b = *x.builder;
  if (b.target().has_ldexp && x.type.lanes == b.target().lanes()) return b.ldexp(x, n);
  const auto power = [&](Value e) {
    return b.bits((e + kExponentBias) << kMantissaBits, DType::F32);
  };
  const Value whole = round_small(n);
  const Value half = whole >> 1;
  return x * power(half) * power(whole - half);
}

/// exp(x) / 2^n, where n is x / ln 2 rounded.
Value exp_of_rest(Value x, Value n) {
  const Value r = mul_add(n, -kLn2Low, mul_add(n, -kLn2High, x));
  return polynomial(r, {1, 1, 0.49999994, 0.1666652, 0.041668393, 0.008368756, 0.0013814517});
}

Value exp(Value x) {
  x = minimum(maximum(x, -104), 89);  // beyond these the result is 0 or infinity anyway
  const Value n = mul_add(x, std::numbers::log2e, 0x1.8p23) - 0x1.8p23;
  return scale(exp_of_rest(x, n), n);
}

/// log(x) = n ln 2 + log(1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
Value log(Value x) {
  constexpr int32_t kSqrtHalfBits = 0x3F3504F3;
  Builder& b = *x.builder;
  const Value subnormal = x < std::numeric_limits<float>::min();
  const Value bits = b.bits(select(subnormal, x * 0x1p23, x), DType::I32);
  const Value exponent = (bits - kSqrtHalfBits) >> kMantissaBits;
  const Value f = b.bits(bits - (exponent << kMantissaBits), DType::F32) - 1;
  const Value n = b.convert(select(subnormal, exponent - kMantissaBits, exponent), DType::F32);

  const Value tail = polynomial(f, {-0.5, 0.3333333, -0.25000823, 0.20001236, -0.166233, 0.14201504,
                                    -0.13160501, 0.1276366, -0.07636321});
  const Value result = mul_add(n, kLn2High, mul_add(f * f, tail, n * kLn2Low) + f);
  const Value special =
      select(x < 0, std::numeric_limits<double>::quiet_NaN(), select(equal(x, 0), -kInfinity, x));
  return select((0 < x) & (x < kInfinity), result, special);
}

/// An odd polynomial below 0.625, where 1 - 2 / (exp(2|x|) + 1) would cancel.
Value tanh(Value x) {
  const Value square = x * x;
  const Value near =
      x * polynomial(square, {1, -0.33333284, 0.13331491, -0.053743497, 0.020650588, -0.005717045});
  const Value size = apply(Fn::Abs, {x});
  const Value far = 1 - (2 / (normal_exp(size + size) + 1));
  return select(size < 0.625, near, select(x < 0, -far, far));
}

/// x P(x^2) / Q(x^2) below 3.92, from where the result rounds to 1.
Value erf(Value x) {
  const Value square = x * x;
  const Value p = polynomial(
      square, {1.1283791, 0.1904071, 0.05274881, 0.0037656445, 0.0002848834, 2.0500831e-06});
  const Value q =
      polynomial(square, {1, 0.5020766, 0.114109375, 0.014969272, 0.0011625423, 3.8091708e-05});
  return minimum(maximum(select(square < 3.92 * 3.92, x * p / q, x), -1), 1);
}

std::vector<int> counting(int from, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), from);
  return numbers;
}

/// Two rows of a matrix, with the off-diagonal quarters of its squares of 2 * `block` swapped.
std::pair<Value, Value> swap_quarters(Value top, Value bottom, int lanes, int block) {
  Builder& b = *top.builder;
  std::vector<int> upper(lanes);
  std::vector<int> lower(lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    upper[lane] = (lane & block) == 0 ? lane : lanes + lane - block;
    lower[lane] = upper[lane] + block;
  }
  top = b.splat(top, lanes);
  bottom = b.splat(bottom, lanes);
  return {b.shuffle(top, bottom, std::move(upper)), b.shuffle(top, bottom, std::move(lower))};
}

}  // namespace

Value compute(Fn fn, const std::vector<Value>& operands) {
  const Value x = operands.at(0);
  if (x.type.element == DType::F32) {
    if (fn == Fn::Exp) return exp(x);
    if (fn == Fn::Log) return log(x);
    if (fn == Fn::Tanh) return tanh(x);
    if (fn == Fn::Erf) return erf(x);
  }
  return x.builder->apply(fn, operands);
}

// Adding 1.5 * 2^23 leaves it in the low bits.
Value round_small(Value x) { return x.builder->bits(x + 0x1.8p23, DType::I32) - 0x4B400000; }

Value normal_exp(Value x) {
  if (x.type.element != DType::F32) return compute(Fn::Exp, {x});
  Builder& b = *x.builder;
  constexpr double kShifter =
      0x1.8p23 + kExponentBias;      // leaves n's exponent field in the low bits
  x = minimum(maximum(x, -88), 89);  // n from -127, for 0, to 128, for infinity
  const Value shifted = mul_add(x, std::numbers::log2e, kShifter);
  return exp_of_rest(x, shifted - kShifter) *
         b.bits(b.bits(shifted, DType::I32) << kMantissaBits, DType::F32);
}

Value fold_lanes(Fn fn, Value vector) {
  Builder& b = *vector.builder;
  while (vector.type.lanes > 1) {
    const int half = vector.type.lanes / 2;
    vector = b.apply(fn, {b.shuffle(vector, vector, counting(0, half)),
                          b.shuffle(vector, vector, counting(half, half))});
  }
  return vector;
}

Value sum_each(std::vector<Value> vectors) {
  const int size = static_cast<int>(vectors.size());
  for (int block = size / 2; block > 0; block /= 2) {
    for (int row = 0; row < block; ++row) {
      const auto [top, bottom] = swap_quarters(vectors[row], vectors[row + block], size, block);
      vectors[row] = top + bottom;
    }
  }
  return vectors.at(0);
}

std::vector<Value> transpose(std::vector<Value> rows) {
  const int size = static_cast<int>(rows.size());
  for (int block = size / 2; block > 0; block /= 2) {
    for (int row = 0; row < size; ++row) {
      if ((row & block) != 0) continue;
      std::tie(rows[row], rows[row + block]) =
          swap_quarters(rows[row], rows[row + block], size, block);
    }
  }
  return rows;
}

Value interleave(std::vector<Value> vectors, int lanes) {
  Builder& b = *vectors.at(0).builder;
  const int count = static_cast<int>(vectors.size());
  vectors.resize(std::bit_ceil(std::max<size_t>(count, 2)), vectors.back());
  for (Value& vector : vectors) vector = b.splat(vector, lanes);
  while (vectors.size() > 2) {
    const std::vector<int> end_to_end = counting(0, 2 * vectors[0].type.lanes);
    for (size_t i = 0; i < vectors.size() / 2; ++i)
      vectors[i] = b.shuffle(vectors[2 * i], vectors[(2 * i) + 1], end_to_end);
    vectors.resize(vectors.size() / 2);
  }
  std::vector<int> picks = counting(0, count * lanes);
  for (int& pick : picks) pick = (pick % count * lanes) + (pick / count);
  return b.shuffle(vectors[0], vectors[1], std::move(picks));
}

Value identity(Builder& b, Fn fn, Type type) {
  return b.splat(b.literal(type.element, identity_of(fn, type.element)), type.lanes);
}

}  // namespace afterglow::loops
