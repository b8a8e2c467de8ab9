// Makes shapes agree. The graph wants equal sizes spelled alike, while in ONNX any two symbols may
// meet. Nearly always they are then equal, so that is assumed, and becomes a condition.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace afterglow::onnx {

class Broadcaster {
 public:
  explicit Broadcaster(graph::Graph& graph) : graph_(&graph) {}

  /// The simpler of two sizes that have to be equal.
  Expr same_size(const Expr& a, const Expr& b);
  /// `x`, with one of its sizes spelled as `size`.
  graph::Value with_size(graph::Value x, int64_t axis, const Expr& size);
  graph::Value with_shape(graph::Value x, const Shape& shape);

  /// NumPy's rule.
  Shape common_shape(Shape a, const Shape& b);
  /// `x`, whose sizes are each 1 or spelled as in `shape`, to which it has to broadcast.
  graph::Value fitted(graph::Value x, const Shape& shape);
  /// Each fitted to their common shape.
  std::vector<graph::Value> aligned(std::vector<graph::Value> values);

  /// Whether two sizes follow from those of the inputs, and may well be two spellings of one.
  bool seem_equal(const Expr& a, const Expr& b) const;

  /// For an assumption on the inputs' sizes. In a body that the data enters, it would fail only in
  /// mid-call. So a call that belies it had better get another graph from the start.
  void prefer(const Condition& assumption);
  const std::vector<Condition>& preferred() const { return preferred_; }
  /// Pairs of inputs' symbols that have been taken to be equal.
  const std::vector<std::pair<Expr, Expr>>& merged() const { return merged_; }

 private:
  bool is_from_inputs(const Expr& size) const;
  bool may_stretch(const Expr& size, const Expr& other) const;

  graph::Graph* graph_;
  std::vector<std::pair<Expr, Expr>> merged_;
  std::vector<Condition> preferred_;
};

}  // namespace afterglow::onnx
