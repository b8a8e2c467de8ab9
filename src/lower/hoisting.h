// Takes the work that is the same in every call out of a graph.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace afterglow::lower {

/// What is known at `when` and needed later than that, in the order of first use. Large constants
/// count, so that computing these leaves none of them borrowed.
std::vector<graph::Value> hoistable(const graph::Graph& graph, graph::Known when);

struct Hoisted {
  graph::Graph graph;
  /// The nodes of the original that its inputs stand for: weights, or large constants.
  std::vector<graph::Value> sources;
};

/// A graph of its own for `results`, which are known at `when`.
Hoisted hoist(const graph::Graph& graph, const std::vector<graph::Value>& results,
              graph::Known when);

}  // namespace afterglow::lower
