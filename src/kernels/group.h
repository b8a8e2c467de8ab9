// What a kernel is generated for.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace afterglow::kernels {

/// The nodes of one kernel.
struct Group {
  /// The value that it stores.
  graph::Value root;
  /// The one node, if any, that dictates the loops. What lies between it and the root is its
  /// epilogue, which runs on each element as it is finished.
  graph::Value anchor;
  /// The reshapes and transposes on the way from the anchor to the root.
  std::vector<graph::Value> views_to_root;
  /// What it computes, operands first. It reads every other operand from memory.
  std::vector<graph::Value> members;

  /// If not null, the root is stored as this `slice` of an Update or a Concat.
  graph::Value whole;
  graph::Attributes slice;
  /// The operands of a Concat anchor that other kernels store so.
  Ints placed_parts;

  /// The value whose buffer it writes to.
  graph::Value result() const { return whole ? whole : root; }
  bool computes(graph::Value value) const;

  /// Where an element of the anchor ends up in the root, and one of the root in the result.
  Index index_in_root(Index in_anchor) const;
  Expr offset_in_result(const Index& in_root) const;
};

/// Whether a node takes the elements of an operand of its own size in their order.
bool keeps_order(graph::Value node);

/// A pool or a depthwise convolution.
bool is_window(graph::Value node);

/// Whether the kernel reads `value` only at the position that it is about to store, so that it may
/// store over it.
bool reads_in_step(const Group& group, graph::Value value);

/// Whether a convolution's window ever leaves its input.
bool has_padding(graph::Value convolution);

/// Whether a product's left operand is narrower than its sums.
bool has_narrow_rows(graph::Value product);

/// Whether a product's operand is a gather that picks a matrix for each member of the batch.
bool picks_matrices(graph::Value product, size_t position);

/// Whether a convolution takes its input by a pointer to each pixel.
bool reads_whole_pixels(graph::Value convolution);

}  // namespace afterglow::kernels
