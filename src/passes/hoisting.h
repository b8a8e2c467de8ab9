// Takes the work that is the same in every call out of a graph.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace afterglow::passes {

struct Hoisted {
  graph::Graph graph;
  /// The nodes of the original that its inputs stand for: weights, or large constants.
  std::vector<graph::Value> sources;
  /// The nodes of the original that its outputs stand for, in the order of their first use.
  std::vector<graph::Value> results;
};

/// Copies what is known at `when`, and needed later than that, into a graph of its own. Large
/// constants count as results, so that running it leaves none of them borrowed.
Hoisted hoist(const graph::Graph& graph, graph::Known when);

}  // namespace afterglow::passes
