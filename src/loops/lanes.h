// Moves and folds the lanes of vectors, for every target.
#pragma once

#include <vector>

#include "loops/builder.h"

namespace afterglow::loops {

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
