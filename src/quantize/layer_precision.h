// Lowers the precision of a graph's layers: its float32 products that have fixed weights, and its
// embeddings.
#pragma once

#include <string>
#include <vector>

#include "base/precision.h"
#include "quantize/calibration.h"

namespace afterglow::quantize {

struct PrecisionOptions {
  Precision precision = Precision::Float32;
  /// Whether values are clipped to float16's range before they are rounded to it.
  bool clips = false;
  /// How many 4-bit weights share a scale.
  int64_t group_size = 64;
  /// Patterns for the layers that stay as they are.
  std::vector<std::string> float_layers;
};

/// Whether `pattern` is the layer's name, that of a module around it, or a shell pattern for it.
bool names_layer(const std::string& pattern, const std::string& layer);

inline constexpr std::string_view kNeedsCalibration = "needs calibration";
/// Of a table that 8 bits would save next to nothing on. People are not told of it.
inline constexpr std::string_view kSmallTable = "is small";

/// Returns every layer. Unlike the other passes,
/// this changes values. Needs batch norms folded.
std::vector<LayerReport> lower_precision(graph::Graph& graph, const PrecisionOptions& options,
                                         const Calibration& calibration);

/// Leaves the graph in float32, and adds the outputs that `Calibration::record` takes.
void add_probe(graph::Graph& graph, Probe probe, const PrecisionOptions& options,
               Calibration& calibration);

}  // namespace afterglow::quantize
