// Glow's float16 mode, which rounds between operators but computes and stores float32.
#pragma once

#include "graph/graph.h"

namespace afterglow::quantize {

/// Rounds the float32 outputs, and those `operands` of the model's operators that are no views.
/// `saturate` clips them to float16's range first.
void round_to_half(graph::Graph& graph, const std::vector<graph::Value>& operands, bool saturate);

}  // namespace afterglow::quantize
