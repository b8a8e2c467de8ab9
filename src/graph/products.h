// What matmuls and convolutions have in common.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace afterglow::graph {

Value below_views(Value x);

/// Whether `x` is f32 that was converted from 16-bit floats or from i8, also under views.
bool is_widened(Value x);
/// If so, those in its shape. Else null.
Value before_widening(Value x);

inline bool is_product(Value node) { return node.is(Op::MatMul) || node.is(Op::Conv); }
bool is_depthwise(Value product);

/// A batch of matrices that are each picked from some weights, as in a mixture of experts.
struct PickedMatrices {
  Value all;      // [choice, rows, columns]
  Value choices;  // [batch...]
};
std::optional<PickedMatrices> as_picked_matrices(Value x);

/// The axes of a product's weight that it sums over.
Ints summed_axes(Value product);
/// Takes a value that broadcasts against the weight and is constant along those axes, and makes it
/// broadcast against the result.
Value by_column(Value product, Value of_weight);

}  // namespace afterglow::graph
