// Finds the positions that only fill up a batch of sequences, so that measurements can skip them.
#pragma once

#include <unordered_map>

#include "graph/scopes.h"

namespace afterglow::quantize {

/// A position is padding if a mask that comes from the inputs hides its key from every query. That
/// is followed from each attention back and forth through the nodes that keep positions apart.
class Padding {
 public:
  /// Adds nodes to the graph, which stay only if they are used.
  Padding(const graph::Graph& graph, const graph::Scopes& scopes);

  /// Bools that broadcast against `x`, and are false for padding. Null if it is known to have none.
  graph::Value is_real(graph::Value x) const;
  /// `x`, with 0 for padding.
  graph::Value cleared(graph::Value x) const;

 private:
  void mark(graph::Value x, graph::Value mask);
  void mark_keys(graph::Value keys, graph::Value is_visible);
  void mark_operands(graph::Value node, graph::Value mask);
  graph::Value mask_from_operands(graph::Value node) const;
  graph::Value mask_of(graph::Value x) const;

  /// Each has its node's rank, broadcasts against it, and is 1 or 0 in f32.
  std::unordered_map<graph::Value, graph::Value> masks_;
};

}  // namespace afterglow::quantize
