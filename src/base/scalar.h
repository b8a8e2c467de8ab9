// One number, held exactly.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <variant>

#include "base/dtype.h"

namespace afterglow {

class Scalar {
 public:
  Scalar() = default;
  Scalar(std::integral auto value) : value_(static_cast<int64_t>(value)) {}
  Scalar(std::floating_point auto value) : value_(static_cast<double>(value)) {}

  /// The identities of max and min: the infinities, or an integer type's limits.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);

  bool is_float() const { return std::holds_alternative<double>(value_); }
  double to_double() const;
  int64_t to_int() const;
  /// The value that storing this one as `dtype` leaves.
  Scalar rounded_to(DType dtype) const;

 private:
  std::variant<int64_t, double> value_;
};

/// The shortest text that reads back as the same value.
std::string to_string(const Scalar& scalar);

}  // namespace afterglow
