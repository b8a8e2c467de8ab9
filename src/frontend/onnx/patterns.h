#pragma once

#include <unordered_set>

#include "graph/graph.h"

namespace afterglow::onnx {

/// As in ONNX Runtime, what one operator on float16 hands to the next stays in float32. Only
/// `casts` round. It has to come before any other rewrite, which would replace those.
void skip_float16_between_operators(graph::Graph& graph,
                                    const std::unordered_set<graph::Value>& casts);

/// Puts together again what exporters cut into pieces: layer norm, RMS norm, GELU, log-softmax
/// and rotary embeddings. Attention gets the form in which the compiler's own pass finds it.
/// Results change only by rounding, and where a score is NaN or infinite.
void recognize_patterns(graph::Graph& graph);

}  // namespace afterglow::onnx
