// Evaluates a graph with plain loops. It is the reference for every pass and back end, so it
// shares no kernel code with them, and it rounds each primitive's result once, from double.
#pragma once

#include <span>
#include <vector>

#include "base/sizes.h"
#include "graph/graph.h"

namespace afterglow::interpreter {

/// The value of one node. The result may share memory with an operand.
Array evaluate(graph::Value node, std::span<const Array> operands, const Sizes& sizes = {});

struct RunOptions {
  /// If not empty, each node's duration is added to it, by the order of `timed_nodes`.
  std::span<double> seconds;
  /// Whether the inputs overlap. Publish then writes to them, and Reread reads them again.
  bool follows_overlap = false;
};

/// The outputs for inputs that already have the graph's types. It adds the sizes that nodes bind.
std::vector<Array> run(const graph::Graph& graph, std::span<const Array> inputs, Sizes& sizes,
                       const RunOptions& options);
inline std::vector<Array> run(const graph::Graph& graph, std::span<const Array> inputs,
                              Sizes sizes = {}) {
  return run(graph, inputs, sizes, {});
}

/// Those that compute something.
std::vector<graph::Value> timed_nodes(const graph::Graph& graph);

}  // namespace afterglow::interpreter
