// Lets elementwise arithmetic in either IR mix values with plain numbers.
#pragma once

#include <type_traits>

#include "base/scalar.h"

namespace afterglow {

/// A value, or a number that takes the dtype of the values beside it.
template <typename Value>
struct OperandOf {
  OperandOf(Value value) : value(value) {}
  OperandOf(Scalar number) : number(number) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  OperandOf(T number) : number(number) {}

  Value value;
  Scalar number;
};

}  // namespace afterglow
