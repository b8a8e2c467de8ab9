// What the rule-based passes share.
#pragma once

#include <initializer_list>

#include "graph/builders.h"

namespace afterglow::passes {

/// Rewrites each node by the first of `rules` that applies, until none does.
inline void apply_rules(graph::Graph& graph,
                        std::initializer_list<graph::Value (*)(graph::Value)> rules) {
  graph.rewrite([&](graph::Value node) -> graph::Value {
    for (const auto rule : rules) {
      if (const graph::Value better = rule(node)) return better;
    }
    return {};
  });
}

/// Merges a view with a view of the same kind below it, and turns a transpose that moves only axes
/// of size 1 into a reshape.
graph::Value merge_views(graph::Value node);

/// Makes an update of a view one of the tensor below it, which can then happen in place.
graph::Value simplify_update(graph::Value node);

/// Makes a gather or a scatter whose index was expanded along the last axis move whole rows.
graph::Value index_whole_rows(graph::Value node);

/// The product `node` of the softmax `weights` and some values as one primitive, or null. `masked`
/// is the weight that a query without keys has.
graph::Value as_attention(graph::Value node, graph::Value weights, double masked);

}  // namespace afterglow::passes
