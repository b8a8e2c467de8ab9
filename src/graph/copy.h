// Copies nodes from one graph into another.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace afterglow::graph {

/// A graph with the same sizes, conditions, writes and inputs, and no other node.
Graph frame_of(const Graph& graph);

/// Either kind. The two share their elements.
Value copy_constant(Value constant, Graph& into);

/// Adds to `into` whatever `wanted` needs, and returns the copies of `wanted`. Constants share
/// their elements. Inputs, and nodes for which `is_cut` holds, become their `stand_in`, in order.
std::vector<Value> copy_nodes(const Graph& from, const std::vector<Value>& wanted, Graph& into,
                              const std::function<bool(Value)>& is_cut,
                              const std::function<Value(Value)>& stand_in);

/// A graph that computes the same. Nodes for which `is_cut` holds become `stand_in(copy, node)`.
Graph clone(const Graph& graph, const std::function<bool(Value)>& is_cut = {},
            const std::function<Value(Graph&, Value)>& stand_in = {});

}  // namespace afterglow::graph
