// Tensors of indices, as both reading and writing take them.
#pragma once

#include "frontend/aten/call.h"

namespace afterglow::aten {

/// As i64. Throws Error for any dtype but int32 and int64.
Value index_tensor(const Argument& argument);

/// Lets negative indices count from the end, which only some operators allow.
Value wrapped(Value index, const Expr& size);

/// For gather and scatter: `index` along one axis, and each element's own position along the
/// others.
std::vector<Value> indices_along(Value x, int64_t along, Value index);

/// Refuses indices into empty `axes`. A kernel's own check is not enough: there is no kernel if the
/// result is empty or nothing reads it.
void require_positions(Value x, const Ints& axes, const std::vector<Value>& indices);

/// Likewise for any tensor that is not zero: one vector of coordinates for each axis.
std::vector<Value> nonzero_coordinates(Value x);

/// The stretches of equal neighbours among the rows of a matrix.
struct Runs {
  explicit Runs(Value rows);

  Value starts;
  Value ends;
  Value numbers;  // for each row, that of its stretch
};

/// NumPy's advanced indexing, by a list of tensors and Nones.
struct AdvancedIndex {
  AdvancedIndex(Value x, const Argument::List& given);

  /// Puts the indexed axes of `x` first, where Gather and Scatter want them.
  Ints to_front;
  std::vector<Value> indices;
  /// Puts the axes of what Gather returns in NumPy's order.
  Ints to_result;
};

}  // namespace afterglow::aten
