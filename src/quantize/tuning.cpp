#include "quantize/tuning.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "target/tuning.h"

namespace afterglow::quantize {
namespace {

constexpr size_t kMostMeasuredBatches = 8;
constexpr double kAlarmingError = 0.5;
/// Of the multiply-adds. With more of them in float32, most of the gain is gone.
constexpr double kAlarmingShare = 0.5;

bool is_lowered(const LayerReport& layer) { return layer.precision != Precision::Float32; }

double lowered_work(const std::vector<LayerReport>& layers) {
  double work = 0;
  for (const LayerReport& layer : layers)
    work += is_lowered(layer) ? static_cast<double>(estimate(layer.multiply_adds)) : 0;
  return work;
}

void warn(Tuned& tuned, std::string message) {
  tuned.notes.insert(tuned.notes.begin() + static_cast<int64_t>(tuned.warnings++),
                     std::move(message));
}

/// Of one result over all batches. For integers, the share that differs.
class ResultError {
 public:
  void add(const Array& actual, const Array& exact, const std::optional<Array>& is_real) {
    is_float_ = is_float(exact.dtype());
    if (actual.shape() != exact.shape()) {
      errors_ = INFINITY;
      return;
    }
    const std::vector<double> ours = actual.values<double>();
    const std::vector<double> theirs = exact.values<double>();
    const Ints counts = is_real ? is_real->values<int64_t>() : Ints();
    for (size_t i = 0; i < theirs.size(); ++i) {
      if (!std::isfinite(theirs[i]) || (is_real && counts[i] == 0)) continue;
      const double difference = ours[i] - theirs[i];
      errors_ += is_float_ ? difference * difference : static_cast<double>(difference != 0);
      scale_ += is_float_ ? theirs[i] * theirs[i] : 1;
    }
  }

  double value() const {
    if (errors_ == 0) return 0;
    if (std::isnan(errors_)) return INFINITY;
    return is_float_ ? std::sqrt(errors_ / scale_) : errors_ / scale_;
  }

 private:
  bool is_float_ = true;
  double errors_ = 0;
  double scale_ = 0;
};

void check_patterns(const std::vector<std::string>& patterns,
                    const std::vector<LayerReport>& layers) {
  constexpr size_t kMostShown = 8;
  std::vector<std::string> names;
  for (const LayerReport& layer : layers) names.push_back(layer.name);
  for (const std::string& pattern : patterns) {
    require<InputError>(
        std::ranges::any_of(names, std::bind_front(names_layer, pattern)),
        "float_layers: '{}' names no convolution, linear layer or embedding; they are: {}{}",
        pattern, fmt::join(std::span(names).first(std::min(names.size(), kMostShown)), ", "),
        names.size() > kMostShown ? ", ..." : "");
  }
}

class Tuner {
 public:
  Tuner(const PrecisionOptions& precision, const Tuning& tuning)
      : asked_{precision}, tuning_(tuning) {}

  Tuned run() {
    if (asked_.precision.precision == Precision::Int8 && tuning_.calibration_batches > 0) {
      calibrate(Probe::Channels, 1);
      calibrate(Probe::Histograms, 2);
    }
    measure_layers();
    Tuned first = attempt({});
    check_patterns(asked_.precision.float_layers, first.candidate.layers);
    Tuned tuned = is_within_budget(first) ? std::move(first) : meet_budget(std::move(first));
    std::erase_if(tuned.candidate.layers,
                  [](const LayerReport& layer) { return layer.remark == kSmallTable; });
    return tuned;
  }

 private:
  Candidate probed(Probe probe) const {
    Trial trial = asked_;
    trial.probe = probe;
    return tuning_.compile(trial);
  }

  Results run_batch(const Candidate& candidate, size_t batch) const try {
    return candidate.run(batch);
  } catch (const Error& error) {
    if (batch >= tuning_.calibration_batches) throw;
    fail<InputError>("calibration batch {}: {}", batch, error.what());
  }

  void calibrate(Probe probe, int pass) const {
    const Candidate candidate = probed(probe);
    for (size_t batch = 0; batch < tuning_.calibration_batches; ++batch) {
      tuning_.show_progress(fmt::format("calibrating, pass {} of 2, batch {} of {}", pass,
                                        batch + 1, tuning_.calibration_batches));
      run_batch(candidate, batch);
    }
  }

  void measure_layers() {
    if (tuning_.batches == 0) return;
    tuning_.show_progress("measuring each layer's error");
    const Candidate candidate = probed(Probe::Errors);
    const size_t step = (tuning_.batches + kMostMeasuredBatches - 1) / kMostMeasuredBatches;
    for (size_t batch = 0; batch < tuning_.batches; batch += step)
      references_.emplace(batch, run_batch(candidate, batch));
  }

  std::optional<double> error_of(const Candidate& candidate) const {
    if (references_.empty()) return std::nullopt;
    if (tuning_.metric) {
      double total = 0;
      for (const auto& [batch, exact] : references_)
        total += tuning_.metric(candidate.run(batch), exact);
      return total / static_cast<double>(references_.size());
    }
    std::map<size_t, ResultError> errors;
    for (const auto& [batch, reference] : references_) {
      for (const auto& [key, result] : candidate.run(batch).tensors) {
        const Array& exact = reference.tensors.at(key);
        errors[key].add(result, exact, asked_.findings->real_elements_of(exact));
      }
    }
    std::optional<double> worst;
    for (const auto& [key, error] : errors) worst = std::max(worst.value_or(0), error.value());
    return worst;
  }

  Tuned attempt(std::span<const std::string> kept) const {
    tuning_.show_progress(
        kept.empty() ? "compiling"
                     : fmt::format("compiling with {} more layers in float32", kept.size()));
    Trial trial = asked_;
    std::ranges::copy(kept, std::back_inserter(trial.precision.float_layers));
    Tuned tuned{tuning_.compile(trial), trial};
    tuned.error = error_of(tuned.candidate);
    for (LayerReport& layer : tuned.candidate.layers) {
      if (layer.error && std::isnan(*layer.error)) layer.error = INFINITY;
      if (!is_lowered(layer)) layer.error = 0;
    }
    advise(tuned);
    return tuned;
  }

  void advise(Tuned& tuned) const {
    const Precision precision = asked_.precision.precision;
    const Target& target = *tuning_.target;
    tuned.notes = speed_warnings(tuned.candidate.layers, precision, target, tuning_.winograd);
    if (const double error = tuned.error.value_or(0); error > kAlarmingError) {
      const bool overflows = std::isinf(error) && precision == Precision::Float16;
      tuned.notes.push_back(fmt::format(
          "in {} the outputs are off by {}; {}", to_string(precision),
          tuning_.metric ? fmt::format("{:.3g} in the given metric", error)
                         : fmt::format("{:.0f}%", 100 * error),
          overflows ? R"(values overflow float16: pass clip=True, or use precision="bfloat16")"
                    : "pass max_error=, or name the worst layers of explain() in float_layers="));
    }
    tuned.warnings = tuned.notes.size();
    if (precision == Precision::Int8 && !target.has_byte_dot())
      tuned.notes.push_back(
          fmt::format("this CPU ({}) has no VNNI, so int8 gains less than 2 times", target.name));
  }

  bool is_within_budget(const Tuned& tuned) const {
    return !tuning_.max_error || tuned.error.value_or(0) <= *tuning_.max_error;
  }

  /// Bisects for the fewest layers, the least accurate first, that have to stay in float32.
  Tuned meet_budget(Tuned first) const {
    std::vector<LayerReport> lowered = std::exchange(first.candidate, {}).layers;
    std::erase_if(lowered, std::not_fn(is_lowered));
    const double all_work = lowered_work(lowered);
    std::ranges::stable_sort(lowered, std::greater(),
                             [](const LayerReport& layer) { return layer.error.value_or(0); });
    std::vector<std::string> ranked;
    for (const LayerReport& layer : lowered) {
      if (std::ranges::count(ranked, layer.name) == 0) ranked.push_back(layer.name);
    }
    std::optional<Tuned> best;
    for (size_t too_few = 0, enough = ranked.size(); too_few + 1 < enough;) {
      const size_t middle = (too_few + enough) / 2;
      Tuned tuned = attempt(std::span(ranked).first(middle));
      (is_within_budget(tuned) ? enough : too_few) = middle;
      if (enough == middle) best = std::move(tuned);
    }
    Tuned tuned = best ? std::move(*best) : attempt(joined(ranked, {"*"}));
    tell_cost(tuned, all_work);
    return tuned;
  }

  /// `all_work` is what would be in the lower precision without the budget.
  void tell_cost(Tuned& tuned, double all_work) const {
    const std::vector<LayerReport>& layers = tuned.candidate.layers;
    const double budget = tuning_.max_error.value_or(0);
    if (std::ranges::none_of(layers, is_lowered)) {
      warn(tuned, fmt::format("max_error={} leaves every layer in float32, with 100% of the "
                              "multiply-adds, so no speed is gained",
                              budget));
      return;
    }
    const double share = all_work == 0 ? 0 : 1 - (lowered_work(layers) / all_work);
    const std::string cost = fmt::format(
        "max_error={} keeps {:.3g}% of the multiply-adds in float32", budget, 100 * share);
    if (share >= kAlarmingShare) {
      warn(tuned, fmt::format("{}, so most of the speed that {} could gain is lost", cost,
                              to_string(asked_.precision.precision)));
    } else if (share > 0) {
      tuned.notes.push_back(cost);
    }
  }

  Trial asked_;
  const Tuning& tuning_;
  std::map<size_t, Results> references_;  // in float32, by batch
};

}  // namespace

std::shared_ptr<Calibration> Trial::calibration_of(size_t graph) const {
  return {calibrations, &calibrations->try_emplace(graph, findings).first->second};
}

Tuned tune(const PrecisionOptions& precision, const Tuning& tuning) {
  return Tuner(precision, tuning).run();
}

std::vector<std::string> speed_warnings(const std::vector<LayerReport>& layers, Precision precision,
                                        const Target& target, bool winograd) {
  double work = 0;
  double work_in_3x3 = 0;
  double weights = 0;
  for (const LayerReport& layer : layers) {
    if (!is_lowered(layer) || layer.multiply_adds == 0) continue;
    const auto least = static_cast<double>(layer.multiply_adds.range().low);
    work += least;
    work_in_3x3 += layer.suits_winograd ? least : 0;
    weights += static_cast<double>(layer.weights);
  }

  std::vector<std::string> warnings;
  if (const auto waiting = std::ranges::count(layers, kNeedsCalibration, &LayerReport::remark);
      waiting > 0) {
    warnings.push_back(
        fmt::format("{} convolutions stay in float32, because int8 needs data for their ranges: "
                    "pass calibration= with "
                    "some batches of real inputs",
                    waiting));
  }
  const auto no_faster = [&](std::string_view reason) {
    warnings.push_back(
        fmt::format("{} saves memory, but will not be faster than float32 here: this CPU ({}) {}",
                    to_string(precision), target.name, reason));
  };
  const bool is_quicker = precision == Precision::Int8 ||
                          (precision == Precision::BFloat16 && target.dot(DType::BF16) != nullptr);
  if (!is_quicker && work > tuning::kMemoryBoundReuse * weights)
    no_faster("multiplies it as float32, and this model is bound by arithmetic");
  if (precision == Precision::Int8 && !target.has_byte_dot() && winograd &&
      work_in_3x3 > tuning::kBreakEvenShareOf3x3 * work)
    no_faster("has no VNNI, and float32 has Winograd's method for this model's 3x3 convolutions");
  return warnings;
}

}  // namespace afterglow::quantize
