#include "frontend/aten/promotion.h"

#include <algorithm>
#include <array>

namespace afterglow::aten {
namespace {

int category_of(DType dtype) {
  if (dtype == DType::Bool) return 0;
  return is_float(dtype) ? 2 : 1;
}

DType number_type(const Call& call, const Argument& number) {
  if (number.is<bool>()) return DType::Bool;
  if (number.is<Real>()) return call.default_float();
  if (number.is<DataNumber>()) {
    const DType own = number.data_number().dtype();
    return is_float(own) ? call.default_float() : own;
  }
  return number.is<Expr>() || !number.scalar().is_float() ? DType::I64 : call.default_float();
}

}  // namespace

DType promote_types(DType a, DType b) {
  const auto rank = [](DType dtype) { return std::pair(category_of(dtype), size_of(dtype)); };
  if (a != b && rank(a) == rank(b)) return is_float(a) ? DType::F32 : DType::I16;  // holds both
  return rank(a) < rank(b) ? b : a;
}

bool can_cast(DType from, DType to) { return category_of(from) <= category_of(to); }

DType common_type(const Call& call, const std::vector<Argument>& operands) {
  // Tensors with dimensions, then those without, then numbers. A later class counts only if it is
  // of a higher category: a float widens an integer tensor, but never a floating one.
  std::array<std::optional<DType>, 3> classes;
  for (const Argument& operand : operands) {
    if (!operand) continue;
    const bool is_tensor = operand.is<Tensor>();
    const DType dtype = is_tensor ? operand.value().dtype() : number_type(call, operand);
    std::optional<DType>& so_far =
        is_tensor ? classes.at(operand.value().rank() > 0 ? 0 : 1) : classes[2];
    so_far = promote_types(so_far.value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : classes) {
    if (dtype && (!result || category_of(*dtype) > category_of(*result))) result = dtype;
  }
  return result.value_or(call.default_float());
}

DType common_float_type(const Call& call, const std::vector<Argument>& operands) {
  const DType dtype = common_type(call, operands);
  return is_float(dtype) ? dtype : call.default_float();
}

Value as_value(const Call& call, const Argument& operand, DType dtype) {
  if (operand.is<Tensor>()) return convert(operand.value(), dtype);
  if (operand.is<DataNumber>()) return convert(operand.data_number(), dtype);
  if (operand.is<Expr>()) return size_value(call.graph(), dtype, operand.size());
  if (operand.is<Real>()) return convert(real_value(call.graph(), operand.real()), dtype);
  return scalar(call.graph(), dtype, operand.scalar());
}

Value widened(const Call& call, const Argument& operand, DType dtype) {
  if (!operand.is<Tensor>()) return as_value(call, operand, compute_type(dtype));
  return widened(as_value(call, operand, dtype));
}

Value floating(Value x) {
  require(is_float(x.dtype()), "expected a floating tensor, got {}", long_name(x.dtype()));
  return widened(x);
}

Definition on_floats(std::function<Value(Value, const Call&)> body) {
  return [body = std::move(body)](const Call& c) {
    return convert(body(floating(c.self()), c), c.self().dtype());
  };
}

}  // namespace afterglow::aten
