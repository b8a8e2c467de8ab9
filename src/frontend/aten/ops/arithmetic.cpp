// Arithmetic on two or three tensors, with type promotion.
#include <limits>

#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

using Binary = std::function<Value(Value a, Value b, const Call& call)>;
using TypeRule = DType (*)(const Call&, const std::vector<Argument>&);

/// Numbers too are first rounded to a 16-bit result's dtype.
Definition binary(const Binary& body, TypeRule rule = common_type) {
  return [=](const Call& c) {
    const DType dtype = rule(c, {c[0], c[1]});
    const auto operand = [&](int position) { return widened(as_value(c, c[position], dtype)); };
    return convert(body(operand(0), operand(1), c), dtype);
  };
}

bool is_single(const Argument& operand) {
  return !operand.is<Tensor>() || numel(operand.value().shape()) == 1;
}

/// Products and quotients are the exception: a single second operand is not rounded.
Definition scaling(const Binary& body, TypeRule rule = common_type) {
  return [=](const Call& c) -> Argument {
    const DType dtype = rule(c, {c[0], c[1]});
    if (!is_single(c[1])) return binary(body, rule)(c);
    const Value first = widened(as_value(c, c[0], dtype));
    return convert(body(first, as_value(c, c[1], first.dtype()), c), dtype);
  };
}

/// A step on the way to a result of `dtype`, where PyTorch rounds that too.
Value rounded(Value x, DType dtype) { return widened(convert(x, dtype)); }

/// The dtype of the steps of a division that rounds to whole numbers.
DType quotient_type(const Call& c) {
  const DType dtype = common_type(c, {c[0], c[1]});
  return is_single(c[1]) ? compute_type(dtype) : dtype;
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

/// The factor is rounded to `dtype`.
Value times(Value x, const Argument& factor, DType dtype, const Call& c) {
  if (!factor) return x;
  require(is_float(x.dtype()) || !(factor.is<double>() || factor.is<Real>()),
          "for integral tensors, the scale must not be a floating point number");
  const bool is_one = factor.real().number() == 1;
  return is_one ? x : multiply(x, widened(as_value(c, factor, dtype)));
}

Value times_alpha(Value x, const Call& c) {
  return times(x, c["alpha"], common_type(c, {c[0], c[1]}), c);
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
Value floor_divide(Value a, Value b, const Call& c) {
  const Value rest = map(Fn::Rem, {a, b});
  const Value borrow = convert(truncation_rounds_up(rest, b), a.dtype());
  if (!is_float(a.dtype())) return a / b - borrow;
  const DType steps = quotient_type(c);
  const Value nearly = rounded(rounded(rounded(a - rest, steps) / b, steps) - borrow, steps);
  const Value whole = floor(nearly);
  const Value nearest = select(nearly - whole > 0.5, whole + 1, whole);
  return select(equal(b, 0), a / b, select(equal(nearly, 0), a / b * 0, nearest));
}

Argument divide(const Call& c) {
  const Argument& mode = c["rounding_mode"];
  if (!mode)
    return scaling([](Value a, Value b, const Call&) { return a / b; }, common_float_type)(c);
  require(mode.text() == "floor" || mode.text() == "trunc",
          "rounding_mode must be None, 'trunc' or 'floor', not '{}'", mode.text());
  return scaling([&](Value a, Value b, const Call&) {
    if (mode.text() == "floor") return floor_divide(a, b, c);
    if (!is_float(a.dtype())) return a / b;
    return map(Fn::Trunc, {rounded(a / b, quotient_type(c))});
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
  const bool is_fixed = !c[1].is<Tensor>() && exponent->known == Known::WhenCompiled;
  if (!is_float(base.dtype())) {
    if (!is_fixed) return integer_power(base, exponent);
    require(c[1].number() >= 0, "integers to negative integer powers are not allowed");
    return integer_power(base, c[1].scalar().to_int());
  }
  // PyTorch has the same special cases, and they differ from pow at zeros and infinities.
  const double e = is_fixed ? c[1].number() : std::numeric_limits<double>::quiet_NaN();
  if (e == 0 || e == 1 || e == 2) return integer_power(base, static_cast<int64_t>(e));
  if (e == 3 || e == -2) {
    const bool is_bfloat16 = common_type(c, {c[0], c[1]}) == DType::BF16;
    const Value square = rounded(base * base, is_bfloat16 ? DType::BF16 : base.dtype());
    return e == 3 ? square * base : 1 / square;
  }
  if (e == -1) return 1 / base;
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
  library.define("add",
                 binary([](Value a, Value b, const Call& c) { return add(a, times_alpha(b, c)); }));
  library.define("sub subtract",
                 binary([](Value a, Value b, const Call& c) { return a - times_alpha(b, c); }));
  library.define("rsub",
                 binary([](Value a, Value b, const Call& c) { return b - times_alpha(a, c); }));
  library.define("mul multiply",
                 scaling([](Value a, Value b, const Call&) { return multiply(a, b); }));
  library.define("div divide true_divide", divide);
  library.define("floor_divide", scaling(floor_divide));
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
                   return x + times(a, c["value"], a.dtype(), c) * b;
                 }));
  library.define("addcdiv", ternary([](Value x, Value a, Value b, const Call& c) {
                   return x + times(floating(a), c["value"], a.dtype(), c) / b;
                 }));
  library.define("lerp", ternary([](Value start, Value end, Value weight, const Call&) {
                   const Value is_near_start = abs(weight) < 0.5;
                   return map(Fn::MulAdd,
                              {select(is_near_start, weight, weight - 1), floating(end) - start,
                               select(is_near_start, start, end)});
                 }));
}

}  // namespace afterglow::aten
