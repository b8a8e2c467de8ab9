// Elementwise arithmetic, logic and conversions.
#include <algorithm>
#include <limits>

#include "frontend/onnx/element_types.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/bodies.h"

namespace afterglow::onnx {
namespace {

/// ONNX promotes nothing.
std::vector<Value> alike(const Operation& op, std::vector<Value> operands) {
  for (const Value x : operands) {
    require(x.dtype() == operands[0].dtype(), "its inputs are {} and {}",
            long_name(operands[0].dtype()), long_name(x.dtype()));
  }
  return op.broadcaster().aligned(std::move(operands));
}

Value combined(const Operation& op, std::string_view name, Value a, Value b) {
  const std::vector<Value> in = alike(op, {a, b});
  return op.apply(name, {{"self", in[0]}, {"other", in[1]}});
}

/// Passes look for a bias or a factor in second place.
Value commuted(const Operation& op, std::string_view name, Value a, Value b) {
  const auto weight = [](Value x) {
    return std::pair(x->known, std::ssize(x.shape()) - std::ranges::count(x.shape(), 1));
  };
  return weight(a) < weight(b) ? combined(op, name, b, a) : combined(op, name, a, b);
}

Definition unary(std::string name) {
  return
      [name = std::move(name)](const Operation& op) { return op.apply(name, {{"self", op[0]}}); };
}

Definition binary(const char* name) {
  return [name](const Operation& op) { return combined(op, name, op[0], op[1]); };
}

Definition variadic(const char* name) {
  return [name](const Operation& op) {
    Value total = op[0];
    for (const Value next : op.tensors(1)) total = commuted(op, name, total, next);
    return total;
  };
}

Value divisor_of(const Operation& op) {
  const std::optional<Shape> known = op.folder().known_sizes(op[1]);
  const auto is_positive = [](const Expr& size) { return always_lt(0, size); };
  return known && std::ranges::all_of(*known, is_positive) ? op[1]
                                                           : only_if_running(op, op[1], op[0]);
}

Value divide(const Operation& op) {
  const std::vector<Value> in = alike(op, {op[0], divisor_of(op)});
  const aten::Argument rounding = is_float(op[0].dtype()) ? aten::Argument() : std::string("trunc");
  return op.apply("aten::div", {{"self", in[0]}, {"other", in[1]}, {"rounding_mode", rounding}});
}

Value modulo(const Operation& op) {
  if (op.flag("fmod")) return combined(op, "aten::fmod", op[0], divisor_of(op));
  const Value rest = combined(op, "aten::remainder", op[0], divisor_of(op));
  // The correction of its sign would stay in every later size, as after padding by -n % k.
  if (numel(rest.shape()) == 1) {
    const auto [a, b] = std::pair(op.folder().known_sizes(op[0]), op.folder().known_sizes(op[1]));
    if (a && b && !a->at(0).is_constant() && always_lt(0, b->at(0)))
      return reshape(size_value(op.graph(), rest.dtype(), a->at(0) % b->at(0)), rest.shape());
  }
  return is_float(rest.dtype()) ? combined(op, "aten::copysign", rest, op[1]) : rest;  // of a zero
}

/// The result has the base's type.
Value power(const Operation& op) {
  const DType dtype = op[0].dtype();
  const std::vector<Value> in = op.broadcaster().aligned({op[0], op[1]});
  const bool is_exact = is_integer(dtype) && is_integer(op[1].dtype());
  const DType wide = is_float(dtype) ? compute_type(dtype) : DType::F64;
  const Value base = is_exact ? in[0] : convert(in[0], wide);
  aten::Argument exponent = convert(in[1], base.dtype());
  if (const std::optional<Scalar> number = as_scalar(in[1]);
      number && in[1].rank() <= base.rank()) {
    if (!is_exact) exponent = number->to_double();
    if (is_exact && number->to_int() >= 0) exponent = Expr(number->to_int());
  }
  return convert(op.apply("aten::pow", {{"self", base}, {"exponent", exponent}}), dtype);
}

Value clip(const Operation& op) {
  const auto limit = [&](const char* name, size_t position, float sign) -> aten::Argument {
    if (op.opset() < 11) return op.number(name, sign * std::numeric_limits<float>::max());
    return op.optional(position) ? op.single(position) : aten::Argument();
  };
  const auto [low, high] = std::pair(limit("min", 1, -1), limit("max", 2, 1));
  return low || high ? op.apply("aten::clamp", {{"self", op[0]}, {"min", low}, {"max", high}})
                     : op[0];
}

Value where(const Operation& op) {
  require(op[1].dtype() == op[2].dtype(), "its choices are {} and {}", long_name(op[1].dtype()),
          long_name(op[2].dtype()));
  const std::vector<Value> in = op.broadcaster().aligned({op[0], widened(op[1]), widened(op[2])});
  return convert(op.apply("aten::where", {{"condition", in[0]}, {"self", in[1]}, {"other", in[2]}}),
                 op[1].dtype());
}

Value is_infinite(const Operation& op) {
  const auto [positive, negative] =
      std::pair(op.flag("detect_positive", true), op.flag("detect_negative", true));
  if (!positive && !negative) return full(op.graph(), {DType::Bool, op[0].shape()}, false);
  const char* one_sign = positive ? "aten::isposinf" : "aten::isneginf";
  return op.apply(positive && negative ? "aten::isinf" : one_sign, {{"self", op[0]}});
}

Value cast(const Operation& op, DType dtype) {
  op.ignore({"saturate", "round_mode"});  // they are for floats of 8 bits
  const Value y = convert(op[0], dtype);
  if (y != op[0]) op.workspace().casts.insert(y);
  return y;
}

}  // namespace

void define_arithmetic(Operators& operators) {
  for (const char* type :
       {"Abs",   "Acos", "Acosh", "Asin",       "Asinh",    "Atan",  "Atanh",   "Ceil",
        "Cos",   "Cosh", "Erf",   "Exp",        "Expm1",    "Floor", "IsNaN",   "Log",
        "Log1p", "Mish", "Neg",   "Reciprocal", "Relu",     "Round", "Sigmoid", "Sin",
        "Sinh",  "Sqrt", "Tan",   "Tanh",       "HardSwish"}) {
    std::string name = fmt::format("aten::{}", type);
    for (char& c : name) c = static_cast<char>(std::tolower(c));
    operators.define(type, unary(name));
  }
  operators.define("Not", unary("aten::logical_not"));
  operators.define("BitwiseNot", unary("aten::bitwise_not"));
  operators.define("Sign", [](const Operation& op) {
    return select(is_nan(widened(op[0])), op[0], op.apply("aten::sign", {{"self", op[0]}}));
  });
  operators.define("IsInf", is_infinite);

  operators.define("Add Sum", variadic("aten::add"));
  operators.define("Mul", variadic("aten::mul"));
  operators.define("Max", variadic("aten::maximum"));
  operators.define("Min", variadic("aten::minimum"));
  operators.define("Mean", [](const Operation& op) {
    const Value total = variadic("aten::add")(op)[0].tensor;
    return convert(floating(total) / op.input_count(), total.dtype());
  });
  operators.define("Sub", binary("aten::sub"));
  operators.define("Div", divide);
  operators.define("Mod", modulo);
  operators.define("Pow", power);
  operators.define("Clip", clip);

  operators.define("Equal", binary("aten::eq"));
  operators.define("Less", binary("aten::lt"));
  operators.define("LessOrEqual", binary("aten::le"));
  operators.define("Greater", binary("aten::gt"));
  operators.define("GreaterOrEqual", binary("aten::ge"));
  operators.define("And BitwiseAnd", binary("aten::bitwise_and"));
  operators.define("Or BitwiseOr", binary("aten::bitwise_or"));
  operators.define("Xor BitwiseXor", binary("aten::bitwise_xor"));
  operators.define("BitShift", [](const Operation& op) {
    const bool is_left = op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
    return combined(op, is_left ? "aten::__lshift__" : "aten::__rshift__", op[0], op[1]);
  });
  operators.define("Where", where);

  operators.define("Cast",
                   [](const Operation& op) { return cast(op, required_dtype(op.integer("to"))); });
  operators.define("CastLike", [](const Operation& op) { return cast(op, op[1].dtype()); });
}

}  // namespace afterglow::onnx
