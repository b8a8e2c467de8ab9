// What the elementary functions are made of, and the families that `compute` picks from.
#pragma once

#include <limits>
#include <optional>
#include <span>

#include "loops/builder.h"

namespace afterglow::loops {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Coefficients from the constant term up.
Value polynomial(Value x, const std::vector<double>& coefficients);

inline Value abs(Value x) { return apply(Fn::Abs, {x}); }
inline Value sqrt(Value x) { return apply(Fn::Sqrt, {x}); }
inline Value with_sign_of(Value sign, Value size) { return apply(Fn::CopySign, {size, sign}); }
inline Value has_sign_bit(Value x) { return x.builder->bits(x, DType::I32) < 0; }
inline Value wide(Value x) { return x.builder->convert(x, DType::F64); }
inline Value narrow(Value x) { return x.builder->convert(x, DType::F32); }

/// `usual`, but in the lanes that are `unusual` the C library's result, which is slow.
Value or_from_library(Value unusual, Value usual, Fn fn, const std::vector<Value>& operands);

/// Each takes float32, and gives nothing for a function of another family.
std::optional<Value> exponential_family(Fn fn, Value x, Value y);
std::optional<Value> circular_family(Fn fn, Value x, Value y);

Value exp_of_float64(Value x);

}  // namespace afterglow::loops
