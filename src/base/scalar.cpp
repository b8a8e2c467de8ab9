#include "base/scalar.h"

#include "base/element.h"

namespace afterglow {

Scalar Scalar::lowest(DType dtype) {
  if (afterglow::is_float(dtype)) return -std::numeric_limits<double>::infinity();
  return is_unsigned(dtype) ? 0 : -highest(dtype).to_int() - 1;
}

Scalar Scalar::highest(DType dtype) {
  if (afterglow::is_float(dtype)) return std::numeric_limits<double>::infinity();
  if (dtype == DType::Bool) return 1;
  const int64_t value_bits = (8 * size_of(dtype)) - (is_unsigned(dtype) ? 0 : 1);
  return (uint64_t{1} << value_bits) - 1;
}

double Scalar::to_double() const {
  return std::visit([](auto value) { return element_cast<double>(value); }, value_);
}

int64_t Scalar::to_int() const {
  return std::visit([](auto value) { return element_cast<int64_t>(value); }, value_);
}

Scalar Scalar::rounded_to(DType dtype) const {
  return visit_dtype(dtype, [&]<typename T>(T) -> Scalar {
    const T stored = std::visit([](auto value) { return element_cast<T>(value); }, value_);
    if (afterglow::is_float(dtype)) return element_cast<double>(stored);
    return element_cast<int64_t>(stored);
  });
}

std::string to_string(const Scalar& scalar) {
  return scalar.is_float() ? fmt::to_string(scalar.to_double()) : fmt::to_string(scalar.to_int());
}

}  // namespace afterglow
