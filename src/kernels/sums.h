// How generators keep long sums accurate.
#pragma once

#include "base/expr.h"
#include "base/function.h"

namespace afterglow::kernels {

/// The most terms that an inner loop adds up in float32, where float64 would halve its speed. For
/// random terms that loses about 1e-6 of the sum.
inline constexpr int64_t kLongestChain = 2048;

/// A float32 sum loses a rounding with each term, so long ones accumulate in float64.
inline DType accumulator_type(Fn fn, DType dtype, const Expr& terms, int64_t most_terms = 256) {
  return fn == Fn::Add && dtype == DType::F32 && !always_le(terms, most_terms) ? DType::F64 : dtype;
}

}  // namespace afterglow::kernels
