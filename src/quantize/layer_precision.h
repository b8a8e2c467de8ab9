// Lowers the precision of a graph's layers: its float32 products that have fixed weights, and its
// embeddings.
#pragma once

#include <string>
#include <vector>

#include "quantize/calibration.h"

namespace afterglow::quantize {

enum class Precision : uint8_t {
  Float32,
  BFloat16,
  Float16,
  Int8,         // with fixed ranges if there is a calibration, or else each row by its own
  Int8Weights,  // these two are for linear layers only
  Int4Weights,
};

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

struct Layer {
  std::string name;
  Precision precision = Precision::Float32;
  /// Why it is not in the precision that was asked for, or how it is.
  std::string remark;
  Expr multiply_adds;
  int64_t weights = 0;
  bool suits_winograd = false;
  /// What it alone adds, if the calibration has measured that.
  std::optional<double> error;
};

inline constexpr std::string_view kNeedsCalibration = "needs calibration";
/// Of a table that 8 bits would save next to nothing on. People are not told of it.
inline constexpr std::string_view kSmallTable = "is small";

std::string_view to_string(Precision precision);

/// Returns every layer. Unlike the other passes,
/// this changes values. Needs batch norms folded.
std::vector<Layer> lower_precision(graph::Graph& graph, const PrecisionOptions& options,
                                   const Calibration& calibration);

/// Leaves the graph in float32, and adds the outputs that `Calibration::record` takes.
void add_probe(graph::Graph& graph, Probe probe, const PrecisionOptions& options,
               Calibration& calibration);

}  // namespace afterglow::quantize
