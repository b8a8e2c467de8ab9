// Lets compiled code take and return tensors in any order of their axes, such as channels-last.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace afterglow::lower {

/// For each tensor, its axes from the outermost in memory. An empty or missing order is row-major.
struct MemoryOrders {
  std::vector<Ints> inputs;
  /// Without those that are written to inputs.
  std::vector<Ints> outputs;
};

/// Transposes the inputs and outputs, so that they are row-major like every other buffer.
void transpose_boundary(graph::Graph& graph, const MemoryOrders& orders);

}  // namespace afterglow::lower
