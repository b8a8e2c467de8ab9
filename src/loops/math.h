// Elementary functions as inline vector code, written once against the builder for every target.
//
// Their coefficients are minimax fits to relative error, by Lawson's iteration, or else Taylor's.
// Each is so close that rounding sets the error bounds.
#pragma once

#include <vector>

#include "loops/builder.h"

namespace afterglow::loops {

/// Applies `fn`. In float32 the largest error is 2 units of the last place for exp, the logarithms,
/// tanh, sin, cos and pow, 8 for erf and erfc, and 4 for the others. Zeros, subnormals, infinities
/// and NaN are treated as in the C library. In float64 all but exp call that, lane by lane.
Value compute(Fn fn, const std::vector<Value>& operands);

/// Whether that takes a long chain of instructions.
bool is_slow(Fn fn);

/// exp(x) for where it is added to 1 or more, or divided by such a sum. In float32, results below
/// the normal range may be 0 and those in its last octave infinite, which saves a third of the
/// work.
Value normal_exp(Value x);

/// 1 + exp(x), to 4 units of the last place in float32, and infinite in its last octave.
Value one_plus_exp(Value x);

Value exp2(Value x);

/// The nearest i32 to a float32 below 2^22 in size.
Value round_small(Value x);

}  // namespace afterglow::loops
