// Follows one element of a tensor down to where it comes from, to tell along which axes it varies.
#pragma once

#include "graph/graph.h"

namespace afterglow::passes {

/// The element of `node` at an index that is written in a Grid's counters.
struct Element {
  graph::Value node;
  Index index;

  /// Of a view, a conversion or a Map.
  Element operand(size_t position) const;
  Element below_views() const;
};

/// A counter for each axis of a shape.
class Grid {
 public:
  explicit Grid(Shape shape);

  const Index& counters() const { return counters_; }

  /// The node with the grid's axes, and size 1 in those that it does not vary along. Null unless
  /// a transpose and a reshape give that.
  graph::Value laid_out(const Element& element) const;

 private:
  Shape shape_;
  Index counters_;
};

}  // namespace afterglow::passes
