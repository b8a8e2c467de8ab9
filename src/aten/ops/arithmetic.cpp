// Arithmetic on two or three tensors, with type promotion.
#include <limits>

#include "aten/promotion.h"

namespace afterglow::aten {
namespace {

using Binary = std::function<Value(Value a, Value b, const Call& call)>;
using TypeRule = DType (*)(const Call&, const std::vector<Argument>&);

Definition binary(const Binary& body, TypeRule rule = common_type) {
  return [=](const Call& c) {
    const DType dtype = rule(c, {c[0], c[1]});
    return convert(body(widened(c, c[0], dtype), widened(c, c[1], dtype), c), dtype);
  };
}

Definition binary(Fn fn, TypeRule rule = common_type) {
  return binary([fn](Value a, Value b, const Call&) { return map(fn, {a, b}); }, rule);
}

Definition skipping_nan(Fn fn) {
  return binary([fn](Value a, Value b, const Call&) {
    return select(is_nan(a), b, select(is_nan(b), a, map(fn, {a, b})));
  });
}

Value add(Value a, Value b) { return a.dtype() == DType::Bool ? a | b : a + b; }
Value multiply(Value a, Value b) { return a.dtype() == DType::Bool ? a & b : a * b; }

Value times(Value x, const Argument& factor, const Call& c) {
  if (!factor) return x;
  require(is_float(x.dtype()) || !(factor.is<double>() || factor.is<Real>()),
          "for integral tensors, the scale must not be a floating point number");
  const bool is_one = factor.real().number() == 1;
  return is_one ? x : multiply(x, as_value(c, factor, x.dtype()));
}

/// Where rounding toward zero and rounding down give different quotients.
Value truncation_rounds_up(Value rest, Value divisor) {
  return not_equal(rest, 0) & not_equal(rest < 0, divisor < 0);
}

Value remainder(Value a, Value b) {
  const Value rest = map(Fn::Rem, {a, b});
  return select(truncation_rounds_up(rest, b), rest + b, rest);
}

/// For floats this is Python's algorithm. floor(a / b) can be off by one, as a / b is rounded.
Value floor_divide(Value a, Value b) {
  const Value rest = map(Fn::Rem, {a, b});
  const Value borrow = convert(truncation_rounds_up(rest, b), a.dtype());
  if (!is_float(a.dtype())) return a / b - borrow;
  const Value nearly = (a - rest) / b - borrow;
  const Value whole = floor(nearly);
  const Value nearest = select(nearly - whole > 0.5, whole + 1, whole);
  return select(equal(b, 0), a / b, select(equal(nearly, 0), a / b * 0, nearest));
}

Argument divide(const Call& c) {
  const Argument& mode = c["rounding_mode"];
  if (!mode) return binary(Fn::Div, common_float_type)(c);
  require(mode.text() == "floor" || mode.text() == "trunc",
          "rounding_mode must be None, 'trunc' or 'floor', not '{}'", mode.text());
  return binary([&](Value a, Value b, const Call&) {
    if (mode.text() == "floor") return floor_divide(a, b);
    if (!is_float(a.dtype())) return a / b;
    // PyTorch rounds the quotient to a 16-bit dtype before it truncates.
    return map(Fn::Trunc, {widened(convert(a / b, common_type(c, {c[0], c[1]})))});
  })(c);
}

Value ones_like(Value x) { return full(x.graph(), x.type(), 1); }

Value integer_power(Value base, int64_t exponent) {
  if (exponent <= 1) return exponent == 0 ? ones_like(base) : base;
  const Value half = integer_power(multiply(base, base), exponent / 2);
  return exponent % 2 == 0 ? half : multiply(half, base);
}

Value integer_power(Value base, Value exponent) {
  Value result = scalar_like(base, 1);
  Value square = base;
  const int64_t bits = (8 * size_of(base.dtype())) - (is_unsigned(base.dtype()) ? 0 : 1);
  for (int64_t bit = 0; bit < bits; ++bit, square = square * square) {
    result = select(not_equal(exponent & (int64_t{1} << bit), 0), result * square, result);
  }
  // A negative power is a fraction, and so 0, unless the base is 1 or -1.
  return select((exponent < 0) & not_equal(abs(base), 1), 0, result);
}

Value power(Value base, Value exponent, const Call& c) {
  const bool is_fixed = !c[1].is<Tensor>() && as_scalar(exponent);
  if (!is_float(base.dtype())) {
    if (!is_fixed) return integer_power(base, exponent);
    require(c[1].number() >= 0, "integers to negative integer powers are not allowed");
    return integer_power(base, c[1].scalar().to_int());
  }
  // PyTorch has the same special cases, and they differ from pow at zeros and infinities.
  const double e = is_fixed ? c[1].number() : std::numeric_limits<double>::quiet_NaN();
  if (e == 0 || e == 1 || e == 2 || e == 3) return integer_power(base, static_cast<int64_t>(e));
  if (e == -1 || e == -2) return 1 / integer_power(base, static_cast<int64_t>(-e));
  if (e == 0.5) return sqrt(base);
  if (e == -0.5) return 1 / sqrt(base);
  return map(Fn::Pow, {base, exponent});
}

Value clamp_between(const Call& c, const Argument& low, const Argument& high) {
  require(low || high, "at least one of 'min' or 'max' must not be None");
  const DType dtype = common_type(c, {c[0], low, high});
  Value x = widened(c, c[0], dtype);
  const auto bound = [&](const Argument& limit) {
    // A limit that the dtype cannot hold must not wrap around.
    if (!limit.is<Expr>() || !is_integer(dtype)) return widened(c, limit, dtype);
    const Value wide = as_value(c, limit, DType::I64);
    return convert(clamp(wide, Scalar::lowest(dtype), Scalar::highest(dtype)), dtype);
  };
  if (low) x = maximum(x, bound(low));
  if (high) x = minimum(x, bound(high));
  return convert(x, dtype);
}

Definition ternary(Value (*body)(Value, Value, Value, const Call&)) {
  return [=](const Call& c) {
    const DType dtype = common_type(c, {c[0], c[1], c[2]});
    return convert(
        body(widened(c, c[0], dtype), widened(c, c[1], dtype), widened(c, c[2], dtype), c), dtype);
  };
}

}  // namespace

void define_arithmetic(Library& library) {
  library.define("add", binary([](Value a, Value b, const Call& c) {
                   return add(a, times(b, c["alpha"], c));
                 }));
  library.define("sub subtract", binary([](Value a, Value b, const Call& c) {
                   return a - times(b, c["alpha"], c);
                 }));
  library.define(
      "rsub", binary([](Value a, Value b, const Call& c) { return b - times(a, c["alpha"], c); }));
  library.define("mul multiply",
                 binary([](Value a, Value b, const Call&) { return multiply(a, b); }));
  library.define("div divide true_divide", divide);
  library.define("floor_divide",
                 binary([](Value a, Value b, const Call&) { return floor_divide(a, b); }));
  library.define("remainder",
                 binary([](Value a, Value b, const Call&) { return remainder(a, b); }));
  library.define("fmod", binary(Fn::Rem));
  library.define("pow", binary(power));
  library.define("atan2 arctan2", binary(Fn::Atan2, common_float_type));
  library.define("hypot", binary(Fn::Hypot));
  library.define("copysign", binary(Fn::CopySign, common_float_type));
  library.define("fmax", skipping_nan(Fn::Max));
  library.define("fmin", skipping_nan(Fn::Min));
  library.define("maximum", binary(Fn::Max));
  library.define("minimum", binary(Fn::Min));

  library.define("clamp clip", [](const Call& c) { return clamp_between(c, c["min"], c["max"]); });
  library.define("clamp_min", [](const Call& c) { return clamp_between(c, c["min"], {}); });
  library.define("clamp_max", [](const Call& c) { return clamp_between(c, {}, c["max"]); });

  library.define("addcmul", ternary([](Value x, Value a, Value b, const Call& c) {
                   return x + times(a, c["value"], c) * b;
                 }));
  library.define("addcdiv", ternary([](Value x, Value a, Value b, const Call& c) {
                   return x + times(floating(a), c["value"], c) / b;
                 }));
  library.define("lerp", ternary([](Value start, Value end, Value weight, const Call&) {
                   const Value span = floating(end) - start;
                   return select(abs(weight) < 0.5, start + weight * span,
                                 end - span * (1 - weight));
                 }));
}

}  // namespace afterglow::aten
