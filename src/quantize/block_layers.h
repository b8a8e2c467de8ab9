// Lowers a language model's linear layers and its table of tokens to quantized blocks.
#pragma once

#include <map>
#include <span>
#include <string>

#include "graph/graph.h"

namespace afterglow::quantize {

/// The mean square of each input of a layer on real data, by a name for its weight.
using Importance = std::map<std::string, std::vector<double>>;

struct BlockOptions {
  int64_t bits = 8;
  /// Patterns for the layers that stay as they are.
  std::vector<std::string> float_layers;
  Importance importance;
};

/// The graphs are those of one model, and simplified. The last layer of the first is the head. A
/// weight that several read is rounded alike in all, so that they can share it. Throws InputError
/// for a pattern that names no layer.
void quantize_in_blocks(std::span<graph::Graph* const> graphs, const BlockOptions& options);

/// Adds an output for each input of layers, whose last axis sums over calls to its importance.
/// Returns their names.
std::vector<std::string> add_importance_probes(graph::Graph& graph);

}  // namespace afterglow::quantize
