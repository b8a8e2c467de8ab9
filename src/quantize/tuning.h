// Lowers a whole model's precision for any front end: calibrates it, measures its errors, and keeps
// them within a budget.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "quantize/layer_precision.h"
#include "target/target.h"

namespace afterglow::quantize {

/// How to compile the model once.
struct Trial {
  PrecisionOptions precision;
  /// If set, the model stays in float32, and its calls measure.
  std::optional<Probe> probe;

  /// What has been measured on one of the model's graphs, which the front end numbers. All trials
  /// of one model share it.
  std::shared_ptr<Calibration> calibration_of(size_t graph) const;

  std::shared_ptr<std::map<size_t, Calibration>> calibrations =
      std::make_shared<std::map<size_t, Calibration>>();
  std::shared_ptr<Findings> findings = std::make_shared<Findings>();
};

/// Of one batch.
struct Results {
  /// Their keys say which results of different batches belong together.
  std::map<size_t, Array> tensors;
  /// The front end's own, for the metric.
  std::shared_ptr<const void> outputs;
};

/// The model as a trial has compiled it.
struct Candidate {
  /// The front end's own.
  std::shared_ptr<const void> model;
  std::vector<LayerReport> layers;
  /// On one batch of the data, from the model's first state.
  std::function<Results(size_t batch)> run;
};

struct Tuning {
  std::function<Candidate(const Trial&)> compile;
  /// The batches are numbered from 0. Errors are measured on some of all, and the first ones are
  /// calibration data.
  size_t batches = 0;
  size_t calibration_batches = 0;
  std::optional<double> max_error;
  /// The error of one batch. If empty, the relative error of the worst result counts.
  std::function<double(const Results& actual, const Results& exact)> metric;
  std::function<void(const std::string& activity)> show_progress;
  /// For the advice.
  const Target* target = nullptr;
  bool winograd = true;
};

struct Tuned {
  Candidate candidate;
  /// With the layers that the budget has kept in float32.
  Trial trial;
  /// Against float32: of the worst result without its padding, or the metric's mean.
  std::optional<double> error;
  /// What one should know about this precision on this model and CPU. The first `warnings` deserve
  /// one.
  std::vector<std::string> notes;
  size_t warnings = 0;
};

/// Throws InputError for a batch that the model refuses, and for a pattern that names no layer.
Tuned tune(const PrecisionOptions& precision, const Tuning& tuning);

/// Where a precision does less than its name promises.
std::vector<std::string> speed_warnings(const std::vector<LayerReport>& layers, Precision precision,
                                        const Target& target, bool winograd);

}  // namespace afterglow::quantize
