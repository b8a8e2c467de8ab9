// Makes a graph for many rows from one for a single row, as vmap does.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace afterglow::graph {

struct Batching {
  Expr rows;
  /// The inputs that get the rows as a new first axis. All rows share the others.
  Ints inputs;
  /// If set, a further last input lists so many rows, and only those have results. What no write
  /// needs is then computed for them alone.
  std::optional<Expr> wanted;
};

/// Each result gets a new first axis. The rows all scatter into a shared input before any reads it
/// again, so with a cache of keys, a decoder's step for one token becomes its pass over a prompt.
/// Needs a simplified graph without Publish and Reread. Throws UnsupportedError.
Graph batched(const Graph& graph, const Batching& batching);

}  // namespace afterglow::graph
