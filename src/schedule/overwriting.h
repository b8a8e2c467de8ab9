// What fusion has to know of updates, so that they can happen in place. It moves work toward its
// users, and in `old = x[0] * 2; x[0] = y; return old + 1` that would keep the old x alive.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graph/scopes.h"

namespace afterglow::schedule {

class Overwriting {
 public:
  Overwriting(const graph::Graph& graph, const graph::Scopes& scopes);

  /// Whether an update goes back, through others and loops, to an input that the graph writes to.
  bool changes_an_input(graph::Value update) const { return from_inputs_.contains(update); }

  /// The position in running order at which something that `node` reads is overwritten, if any is.
  size_t deadline_of(graph::Value node) const;

 private:
  std::unordered_set<graph::Value> from_inputs_;
  std::unordered_map<graph::Value, size_t> deadlines_;
};

}  // namespace afterglow::schedule
