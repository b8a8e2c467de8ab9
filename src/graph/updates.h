// The primitives that change a part of a tensor. They run in place if its old value is dead.
#pragma once

#include "graph/graph.h"

namespace afterglow::graph {

inline bool is_scatter(Op op) {
  return op == Op::Scatter || op == Op::ScatterAdd || op == Op::ScatterMul ||
         op == Op::ScatterMax || op == Op::ScatterMin;
}

inline bool is_update(Value node) { return node.is(Op::Update) || is_scatter(node->op); }

/// An update's attributes with the slice and the indexed axes spelled out.
Attributes with_defaults(Attributes given, const Shape& data, size_t indices);
inline Attributes window_of(Value update) {
  return with_defaults(update->attributes, update.shape(), update->operands.size() - 2);
}

/// The data's axes in the order in which the updates have them.
Ints indexed_first(const Attributes& window);

/// Where element `index` of a slice is in the whole.
Index index_in_whole(const Attributes& slice, const Index& index);

/// The slice of a slice as one.
Attributes nested_slice(const Attributes& outer, Attributes inner);

}  // namespace afterglow::graph
