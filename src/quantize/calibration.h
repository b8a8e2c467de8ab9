// What runs on the user's data have shown about one graph.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "quantize/quantizers.h"

namespace afterglow::quantize {

/// What extra outputs of a graph measure. Each needs the readings of those before it.
enum class Probe : uint8_t {
  Channels,    // the largest size in each channel of each activation
  Histograms,  // of each activation, with its channels evened out
  Errors,      // of each layer by itself, in the lower precision
};

class Calibration {
 public:
  /// The outputs that measure the `number`th activation, or the `number`th layer.
  graph::Value measure_channels(size_t number, graph::Value activation, std::string layer);
  graph::Value measure_histogram(size_t number, graph::Value activation) const;
  static graph::Value measure_error(graph::Value actual, graph::Value exact);

  /// Takes one call's readings. Throws Error if an activation is not finite.
  void record(Probe probe, std::span<const Array> readings);

  bool has_ranges() const { return !activations_.empty() && !activations_[0].histograms.empty(); }
  /// None if the data has shown no range that could be trusted.
  std::optional<FixedRange> range(size_t number) const;
  /// The root mean square of a layer's error, relative to that of its result.
  std::optional<double> error(size_t number) const;

 private:
  struct Activation {
    std::string layer;
    // One of each for each call.
    std::vector<std::vector<double>> largest;
    std::vector<std::vector<double>> histograms;

    std::vector<double> channel_factors() const;
  };

  std::vector<Activation> activations_;
  std::vector<std::pair<double, double>> squares_;  // of the errors, and of the results
};

}  // namespace afterglow::quantize
