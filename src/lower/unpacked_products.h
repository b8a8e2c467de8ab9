// Packing an operand in each call pays only if the product reads it many times.
#pragma once

#include "graph/graph.h"

namespace afterglow::lower {

/// Makes a reduction of a product with a vector, and swaps the operands of one that would otherwise
/// transpose the larger. Needs layouts propagated.
void avoid_packing(graph::Graph& graph);

}  // namespace afterglow::lower
