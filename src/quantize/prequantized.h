// Models that were quantized elsewhere.
#pragma once

#include "graph/graph.h"

namespace afterglow::quantize {

/// Turns a float product of dequantized operands, as PT2E writes it, into a product of integers, or
/// of floats and i8 weights.
void match_quantized_products(graph::Graph& graph);

}  // namespace afterglow::quantize
