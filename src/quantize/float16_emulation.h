// Glow's float16 mode, which rounds between operators but computes and stores float32.
#pragma once

#include "graph/graph.h"

namespace afterglow::quantize {

/// Rounds float32 inputs, weights and each operator's results to float16. `saturate` clips them to
/// its range first, and `spare_biases` leaves linear layers' biases alone. Unlike the other passes,
/// this changes values. Needs the graph as imported.
void round_to_half(graph::Graph& graph, bool saturate, bool spare_biases);

}  // namespace afterglow::quantize
