// The functions of single elements. The graph maps them over tensors, and loops over vectors.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/dtype.h"
#include "base/scalar.h"

namespace afterglow {

// clang-format off
enum class Fn : uint8_t {
  Neg, Abs, Not, Sqrt, Floor, Ceil, Trunc,
  Round,  // halves go to the even neighbour
  Exp, Expm1, Log, Log1p, Log2, Log10, Tanh, Erf, Erfc,
  Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, Lgamma,
  Add, Sub, Mul,  // integers wrap around
  Div, Rem,       // integers round toward zero, and a zero divisor is an error
  Pow, Atan2, Hypot, CopySign,
  Min, Max,  // NaN wins
  And, Or, Xor,
  Shl, Shr,  // a negative or too large count shifts every bit out
  Eq, Ne, Lt, Le,
  MulAdd,  // a * b + c, rounded once or twice
  Select,  // condition ? a : b
};
// clang-format on

/// The element types that a function takes.
enum class Domain : uint8_t {
  Floats,    // f32 and f64
  Integers,  // without bool
  Numbers,   // both of the above
  Bits,      // integers and bool
  Ordered,   // numbers and bool
  Any,
};

struct FnInfo {
  Fn fn;
  std::string_view name;
  size_t arity;
  Domain domain;
};

std::span<const FnInfo> all_functions();
const FnInfo& info(Fn fn);
inline std::string_view to_string(Fn fn) { return info(fn).name; }
std::optional<Fn> parse_fn(std::string_view name);

bool contains(Domain domain, DType dtype);

/// The type of `fn`'s result. Throws Error if it does not take these operands.
DType result_type(Fn fn, std::span<const DType> operands);

/// The value that folding with Add, Mul, Min or Max starts from.
Scalar identity_of(Fn fn, DType dtype);

}  // namespace afterglow
