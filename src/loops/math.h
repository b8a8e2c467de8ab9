// Vector routines, written once against the builder for every target.
#pragma once

#include <vector>

#include "loops/builder.h"

namespace afterglow::loops {

/// Applies `fn`. For float32, four functions become inline vector code, with these largest errors
/// in units of the last place: exp 2, log 2, tanh 2, erf 8. They treat zeros, subnormals,
/// infinities and NaN as the C library does. Other transcendental functions call it lane by lane.
Value compute(Fn fn, const std::vector<Value>& operands);

/// exp(x) for where it is added to 1 or more, or divided by such a sum. In float32, results below
/// the normal range may be 0 and those in its last octave infinite, which saves a third of the
/// work.
Value normal_exp(Value x);

/// The nearest i32 to a float32 below 2^22 in size.
Value round_small(Value x);

/// Folds a vector's lanes into one scalar.
Value fold_lanes(Fn fn, Value vector);

/// The sums of the lanes of as many vectors as each has lanes.
Value sum_each(std::vector<Value> vectors);

/// Transposes a square matrix that is held as one vector for each row.
std::vector<Value> transpose(std::vector<Value> rows);

/// The first lanes of all the vectors, then their second lanes, and so on.
Value interleave(std::vector<Value> vectors, int lanes);

/// The value that folding with `fn` starts from.
Value identity(Builder& b, Fn fn, Type type);

}  // namespace afterglow::loops
