// Functions of one tensor.
#include <cmath>

#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

/// Integers become floats first.
Definition to_float(std::function<Value(Value)> body) {
  return [body = std::move(body)](const Call& c) {
    const DType dtype = common_float_type(c, {c[0]});
    return convert(body(widened(c, c[0], dtype)), dtype);
  };
}

Definition keeping_type(std::function<Value(Value)> body) {
  return [body = std::move(body)](const Call& c) {
    return convert(body(widened(c.self())), c.self().dtype());
  };
}

std::function<Value(Value)> rounding(Fn fn) {
  return [fn](Value x) { return is_integer(x.dtype()) ? x : map(fn, {x}); };
}

Argument round(const Call& c) {
  const int64_t decimals = c["decimals"] ? c["decimals"].integer() : 0;
  if (decimals == 0) return keeping_type(rounding(Fn::Round))(c);
  const double shift = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  const Value x = floating(c.self());
  const Value y =
      decimals > 0 ? map(Fn::Round, {x * shift}) / shift : map(Fn::Round, {x / shift}) * shift;
  return convert(y, c.self().dtype());
}

Value sign(Value x) {
  if (x.dtype() == DType::Bool) return x;
  return convert(x > 0, x.dtype()) - convert(x < 0, x.dtype());
}

}  // namespace

void define_math(Library& library) {
  for (const Fn fn :
       {Fn::Sqrt, Fn::Exp,  Fn::Expm1, Fn::Log,   Fn::Log1p, Fn::Log2,  Fn::Log10, Fn::Tanh,
        Fn::Erf,  Fn::Erfc, Fn::Sin,   Fn::Cos,   Fn::Tan,   Fn::Asin,  Fn::Acos,  Fn::Atan,
        Fn::Sinh, Fn::Cosh, Fn::Asinh, Fn::Acosh, Fn::Atanh, Fn::Lgamma}) {
    library.define(to_string(fn), to_float([fn](Value x) { return map(fn, {x}); }));
  }
  library.define("signbit", [](const Call& c) {
    const Value x = widened(c.self());
    if (is_unsigned(x.dtype())) return full(c.graph(), {DType::Bool, x.shape()}, false);
    return (is_float(x.dtype()) ? map(Fn::CopySign, {1, x}) : x) < 0;
  });
  library.define("rsqrt", to_float([](Value x) { return 1 / sqrt(x); }));
  library.define("reciprocal", to_float([](Value x) { return 1 / x; }));
  library.define("exp2", to_float([](Value x) { return map(Fn::Pow, {2, x}); }));
  library.define("sigmoid", to_float([](Value x) { return 1 / (1 + exp(-x)); }));

  library.define("neg negative", keeping_type([](Value x) { return -x; }));
  library.define("abs absolute", keeping_type([](Value x) { return abs(x); }));
  library.define("sign sgn", keeping_type(sign));
  library.define("square", [](const Call& c) {
    const DType dtype = common_type(c, {c[0], Expr(2)});
    const Value x = widened(c, c[0], dtype);
    return convert(x * x, dtype);
  });

  library.define("floor", keeping_type(rounding(Fn::Floor)));
  library.define("ceil", keeping_type(rounding(Fn::Ceil)));
  library.define("trunc fix", keeping_type(rounding(Fn::Trunc)));
  library.define("round", round);
  library.define("frac", on_floats([](Value x, const Call&) { return x - map(Fn::Trunc, {x}); }));
}

}  // namespace afterglow::aten
