// Rounds a matrix of weights to blocks (graph/blocks.h), and reads rows of it back. It is all
// ordinary nodes, so the search for scales runs as generated code.
#pragma once

#include "graph/graph.h"

namespace afterglow::quantize {

struct BlockWeights {
  /// From `weights[matrix..., output, input]`. `importance[input]` weighs the squared errors, and
  /// may be null.
  static BlockWeights of(graph::Value weights, int64_t bits, bool rotates, graph::Value importance);

  /// The weights of some outputs of a single matrix, as [index..., input].
  graph::Value rows(graph::Value index) const;

  graph::Value levels;
  graph::Value scales;
  int64_t inputs;
  bool rotates;
};

/// The left operand of a product with such weights.
graph::Value quantize_blocks(graph::Value rows, bool rotates);

}  // namespace afterglow::quantize
