// Which nodes make up the body of each loop, and when each size becomes known.
//
// A node is in a loop if it depends on the Loop node, by an operand or by a symbol that is bound
// there. So the passes need not know of loops, and work that is the same in every iteration, such
// as packing a weight, is outside by construction:
//
//   size t < n
//   %l = loop symbol=t count=n
//   %h = carried %h0, %l
//   %p = matmul %h, %w        # in the loop, while %w is not
//   %e = end_loop %l, %h, %p
//   %y = result %h, %e
#pragma once

#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace afterglow::graph {

class Scopes {
 public:
  /// Throws Error unless the loops nest, and every value and symbol is used only where it exists.
  explicit Scopes(const Graph& graph);

  /// The innermost, or null. A Loop and its EndLoop are outside their own body.
  Value loop_around(Value node) const;
  Value end_of(Value loop) const { return ends_.at(loop); }

  /// The Loop or Bind after which `size` can be evaluated, or null if the inputs' shapes tell it.
  Value binder_of(const Expr& size) const;

  /// All nodes in running order. A body stands between its Loop and its EndLoop, and the Carried
  /// and Capture nodes just before the Loop.
  const std::vector<Value>& order() const { return order_; }
  size_t position_of(Value node) const { return positions_.at(node); }

 private:
  Value find_scope(Value node) const;
  Value scope_of_sizes(Value node) const;
  Value scope_of_operand(Value operand) const;
  Value deeper(Value a, Value b) const;
  bool encloses(Value outer, Value inner) const;
  void note_symbol(Value binder);
  void check_end(Value end) const;
  void check_interface(const Graph& graph) const;
  void lay_out(Value loop);

  std::unordered_map<Value, Value> loops_;                // around each node that is in one
  std::unordered_map<Value, std::vector<Value>> bodies_;  // also of null, which is the top
  std::unordered_map<Value, Value> ends_;
  std::unordered_map<const Atom*, Value> binders_;
  std::vector<Value> order_;
  std::unordered_map<Value, size_t> positions_;
};

/// Those that the graph states, and those without which a node would leave its buffers.
std::vector<Condition> all_conditions(const Graph& graph, const Scopes& scopes);

}  // namespace afterglow::graph
