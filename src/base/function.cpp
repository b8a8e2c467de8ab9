#include "base/function.h"

#include <array>

#include "base/error.h"

namespace afterglow {
namespace {

// In the order of the enumeration. A function that the C library has keeps its name there.
constexpr auto kTable = std::to_array<FnInfo>({
    {Fn::Neg, "neg", 1, Domain::Numbers},      {Fn::Abs, "abs", 1, Domain::Numbers},
    {Fn::Not, "not", 1, Domain::Bits},         {Fn::Sqrt, "sqrt", 1, Domain::Floats},
    {Fn::Floor, "floor", 1, Domain::Floats},   {Fn::Ceil, "ceil", 1, Domain::Floats},
    {Fn::Trunc, "trunc", 1, Domain::Floats},   {Fn::Round, "round", 1, Domain::Floats},
    {Fn::Exp, "exp", 1, Domain::Floats},       {Fn::Expm1, "expm1", 1, Domain::Floats},
    {Fn::Log, "log", 1, Domain::Floats},       {Fn::Log1p, "log1p", 1, Domain::Floats},
    {Fn::Log2, "log2", 1, Domain::Floats},     {Fn::Log10, "log10", 1, Domain::Floats},
    {Fn::Tanh, "tanh", 1, Domain::Floats},     {Fn::Erf, "erf", 1, Domain::Floats},
    {Fn::Erfc, "erfc", 1, Domain::Floats},     {Fn::Sin, "sin", 1, Domain::Floats},
    {Fn::Cos, "cos", 1, Domain::Floats},       {Fn::Tan, "tan", 1, Domain::Floats},
    {Fn::Asin, "asin", 1, Domain::Floats},     {Fn::Acos, "acos", 1, Domain::Floats},
    {Fn::Atan, "atan", 1, Domain::Floats},     {Fn::Sinh, "sinh", 1, Domain::Floats},
    {Fn::Cosh, "cosh", 1, Domain::Floats},     {Fn::Asinh, "asinh", 1, Domain::Floats},
    {Fn::Acosh, "acosh", 1, Domain::Floats},   {Fn::Atanh, "atanh", 1, Domain::Floats},
    {Fn::Lgamma, "lgamma", 1, Domain::Floats}, {Fn::Add, "add", 2, Domain::Numbers},
    {Fn::Sub, "sub", 2, Domain::Numbers},      {Fn::Mul, "mul", 2, Domain::Numbers},
    {Fn::Div, "div", 2, Domain::Numbers},      {Fn::Rem, "rem", 2, Domain::Numbers},
    {Fn::Pow, "pow", 2, Domain::Floats},       {Fn::Atan2, "atan2", 2, Domain::Floats},
    {Fn::Hypot, "hypot", 2, Domain::Floats},   {Fn::CopySign, "copysign", 2, Domain::Floats},
    {Fn::Min, "min", 2, Domain::Ordered},      {Fn::Max, "max", 2, Domain::Ordered},
    {Fn::And, "and", 2, Domain::Bits},         {Fn::Or, "or", 2, Domain::Bits},
    {Fn::Xor, "xor", 2, Domain::Bits},         {Fn::Shl, "shl", 2, Domain::Integers},
    {Fn::Shr, "shr", 2, Domain::Integers},     {Fn::Eq, "eq", 2, Domain::Ordered},
    {Fn::Ne, "ne", 2, Domain::Ordered},        {Fn::Lt, "lt", 2, Domain::Ordered},
    {Fn::Le, "le", 2, Domain::Ordered},        {Fn::MulAdd, "muladd", 3, Domain::Numbers},
    {Fn::Select, "select", 3, Domain::Any},
});

}  // namespace

std::span<const FnInfo> all_functions() { return kTable; }

const FnInfo& info(Fn fn) { return kTable.at(static_cast<size_t>(fn)); }

std::optional<Fn> parse_fn(std::string_view name) {
  for (const FnInfo& row : kTable) {
    if (row.name == name) return row.fn;
  }
  return std::nullopt;
}

bool contains(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::Floats: return is_float(dtype) && !is_half(dtype);
    case Domain::Integers: return is_integer(dtype);
    case Domain::Numbers: return dtype != DType::Bool && !is_half(dtype);
    case Domain::Bits: return !is_float(dtype);
    case Domain::Ordered: return !is_half(dtype);
    case Domain::Any: return true;
  }
  unreachable();
}

DType result_type(Fn fn, std::span<const DType> operands) {
  const FnInfo& row = info(fn);
  require(operands.size() == row.arity, "{} takes {} operands, not {}", fn, row.arity,
          operands.size());
  if (fn == Fn::Select) {
    require(operands[0] == DType::Bool, "select needs a bool condition, not {}", operands[0]);
    operands = operands.subspan(1);
  }
  const DType dtype = operands[0];
  for (const DType other : operands) {
    require(other == dtype, "{} cannot mix {} and {}", fn, dtype, other);
  }
  require(contains(row.domain, dtype), "{} is not defined for {}", fn, long_name(dtype));
  const bool compares = fn == Fn::Eq || fn == Fn::Ne || fn == Fn::Lt || fn == Fn::Le;
  return compares ? DType::Bool : dtype;
}

Scalar identity_of(Fn fn, DType dtype) {
  if (fn == Fn::Max) return Scalar::lowest(dtype);
  if (fn == Fn::Min) return Scalar::highest(dtype);
  return fn == Fn::Mul ? 1 : 0;
}

}  // namespace afterglow
