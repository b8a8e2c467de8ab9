// What runs on the user's data have shown about a model.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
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

/// Whether a layer was lowered with the help of calibration data.
enum class Form : uint8_t { Calibrated, Uncalibrated };

/// What kind of layer all the readers of an activation are.
enum class Readers : uint8_t { Any, Convolutions, Depthwise };

/// The root mean square of some errors, relative to that of the results.
struct RelativeError {
  double squared_errors = 0;
  double squared_results = 0;

  double value() const;
};

/// What holds for all graphs of a model. Whatever decides how a weight is rounded is here, by the
/// weight's recipe, so that all its readers round it alike and it is stored once.
struct Findings {
  /// For each call, the largest size in each channel that met the weight.
  std::map<std::string, std::vector<std::vector<double>>> largest;
  /// How many rows met it in all calls, apart from those of nothing but zeros, such as padding.
  std::map<std::string, double> rows;
  std::map<std::string, Readers> readers;
  /// For convolutions, the sum of each channel over all calls, and then the number of pixels.
  std::map<std::string, std::vector<double>> totals;
  std::map<std::pair<std::string, Form>, RelativeError> errors;
  /// The names of the layers that look a weight up, and of those that multiply by it.
  std::map<std::string, std::set<std::string>> lookups;
  std::map<std::string, std::set<std::string>> products;
  /// Which elements of a result are no padding. It goes by the result's contents, since only the
  /// front end knows which graph's output it was.
  std::map<std::string, Array> real_elements;

  /// What evens out the channels that meet a weight. Empty if no data has reached it.
  std::vector<double> channel_factors(const std::string& weight) const;
  /// Empty unless convolutions read it.
  std::vector<double> channel_means(const std::string& weight) const;
  /// Whether a convolution has been seen to lose so much in 8 bits that float32 is worth its time.
  bool needs_more_bits(const std::string& weight) const;
  /// Whether fixed ranges lose so much, or rest on so little data, that scaling each row in each
  /// call is worth its time. `activation` is the key of the weight's input.
  bool is_better_uncalibrated(const std::string& weight, const std::string& activation) const;
  /// Bools in its shape. None if it is not known to have padding.
  std::optional<Array> real_elements_of(const Array& result) const;
};

/// Of one graph, whose activations and layers go by their numbers.
class Calibration {
 public:
  explicit Calibration(std::shared_ptr<Findings> findings = std::make_shared<Findings>())
      : findings_(std::move(findings)) {}

  /// Forgets the outputs of the last probe. Each `measure` function then adds some to its graph.
  void begin_probe() { recorders_.clear(); }
  void measure_channels(graph::Value activation, const std::string& weight, std::string layer,
                        Readers readers);
  void measure_histogram(size_t number, graph::Value activation, const std::string& weight);
  void measure_error(size_t number, const std::string& weight, Form form, graph::Value difference,
                     graph::Value exact);
  void measure_padding(graph::Value result, graph::Value is_real);

  /// Takes one call's readings. Throws Error if an activation is not finite.
  void record(std::span<const Array> readings);

  Findings& findings() { return *findings_; }
  const Findings& findings() const { return *findings_; }
  bool has_ranges() const { return !histograms_.empty(); }
  /// None if the data has shown no range that could be trusted.
  std::optional<FixedRange> range(size_t number, const std::string& weight) const;
  std::optional<double> error(size_t number, Form form) const;

 private:
  struct Recorder {
    size_t readings;
    std::function<void(Calibration&, std::span<const Array>)> record;
  };

  void measure(const std::vector<graph::Value>& outputs, decltype(Recorder::record) record);

  std::shared_ptr<Findings> findings_;
  std::vector<Recorder> recorders_;
  std::map<size_t, std::vector<std::vector<double>>> histograms_;  // one for each call
  std::map<std::pair<size_t, Form>, RelativeError> errors_;
};

}  // namespace afterglow::quantize
