// Histograms are by the logarithm of the size, first of the positive values and then of the
// negative ones. So they need no range to be known beforehand, and those of several calls add up.
#include "quantize/calibration.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"
#include "base/interrupt.h"

namespace afterglow::quantize {

using namespace graph;

namespace {

constexpr int64_t kBinsPerOctave = 16;
/// Sizes from 2^-40 to 2^40. The first bin also takes anything smaller, which counts as zero.
constexpr int64_t kBinOfOne = 40 * kBinsPerOctave;
constexpr int64_t kBins = 2 * kBinOfOne;

/// A channel that is smaller still, beside the largest, is as good as dead.
constexpr double kLeastFactor = 0x1p-24;

using Counts = std::span<const double>;

double upper_edge(int64_t bin) {
  return bin == 0 ? 0 : std::exp2(static_cast<double>(bin + 1 - kBinOfOne) / kBinsPerOctave);
}

template <typename T>
T median(std::vector<T> items) {
  const auto middle = items.begin() + (std::ssize(items) / 2);
  std::ranges::nth_element(items, middle);
  return *middle;
}

/// The lowest bin that has at most `allowed` values above it.
int64_t bin_below(Counts counts, double allowed) {
  int64_t bin = kBins - 1;
  for (; bin > 0 && counts[bin] <= allowed; --bin) allowed -= counts[bin];
  return bin;
}

/// Outliers are never more than this share of the values that are not zero.
double most_outliers(Counts counts) { return 0.01 * std::reduce(counts.begin() + 1, counts.end()); }

/// The highest bin of one call, but for a few values that stand far apart from all others.
int64_t last_connected_bin(Counts counts) {
  constexpr int64_t kGap = 3 * kBinsPerOctave;
  int64_t last = bin_below(counts, most_outliers(counts));
  for (int64_t bin = last + 1; bin < kBins && bin <= last + kGap; ++bin) {
    if (counts[bin] > 0) last = bin;
  }
  return last;
}

/// The values of one sign, without outliers.
class Side {
 public:
  /// Large values that most calls have are part of the model, as in a transformer, and stay.
  Side(const std::vector<std::vector<double>>& histograms, int64_t first) : counts_(kBins) {
    Ints extremes;
    for (const std::vector<double>& histogram : histograms) {
      check_interrupt();
      const Counts counts = Counts(histogram).subspan(first, kBins);
      std::ranges::transform(counts_, counts, counts_.begin(), std::plus());
      extremes.push_back(histograms.size() < 3 ? last_connected_bin(counts) : bin_below(counts, 0));
    }
    const int64_t usual =
        std::max(median(extremes) + kBinsPerOctave, bin_below(counts_, most_outliers(counts_)));
    counts_.resize(std::min(usual, bin_below(counts_, 0)) + 1);
  }

  bool overflows() const { return std::ssize(counts_) == kBins; }
  double count() const { return std::reduce(counts_.begin() + 1, counts_.end()); }

  /// Limits to try, each with the sum of the squared errors of clipping there.
  std::vector<std::pair<double, double>> limits() const {
    constexpr int64_t kTried = 3 * kBinsPerOctave;
    std::vector<std::pair<double, double>> result;
    const int64_t top = std::ssize(counts_) - 1;
    for (int64_t last = top; last >= std::max<int64_t>(top - kTried, 0); --last) {
      double error = 0;
      for (int64_t bin = last + 1; bin <= top; ++bin)
        error += counts_[bin] * std::pow(upper_edge(bin) - upper_edge(last), 2);
      result.emplace_back(upper_edge(last), error);
    }
    return result;
  }

 private:
  std::vector<double> counts_;
};

/// A step for each channel. One whose size changes from call to call may be much larger in the
/// next, so it gets room up to a typical channel's.
std::vector<double> own_ranges(const std::vector<double>& usual, const std::vector<double>& most) {
  constexpr double kLeastMargin = 1.5;
  const double typical = median(most);
  const double all = std::ranges::max(most);
  std::vector<double> ranges(most.size(), 1);
  for (size_t i = 0; i < most.size() && all > 0; ++i) {
    const double room = usual[i] == 0 ? INFINITY : most[i] * std::pow(most[i] / usual[i], 2);
    const double range = std::min(std::max(std::min(room, typical), kLeastMargin * most[i]), all);
    ranges[i] = range == 0 ? 1 : std::max(range / all, kLeastFactor);
  }
  return ranges;
}

std::string contents_key(const Array& result) {
  return fmt::format("{} {}", result.type(), digest(result.clone().view().extent()));
}

}  // namespace

double RelativeError::value() const {
  return squared_errors == 0 ? 0 : std::sqrt(squared_errors / squared_results);
}

// Where a layer mixes channels, this goes halfway to making them equal. The weights take the other
// half, as in SmoothQuant. In images, a channel that was quiet is often loud in the next one.
std::vector<double> Findings::channel_factors(const std::string& weight) const {
  const auto calls = largest.find(weight);
  if (calls == largest.end()) return {};
  std::vector<double> factors;
  std::vector<double> most;
  for (size_t channel = 0; channel < calls->second.at(0).size(); ++channel) {
    std::vector<double> seen;
    for (const std::vector<double>& call : calls->second) seen.push_back(call.at(channel));
    most.push_back(std::ranges::max(seen));
    factors.push_back(median(std::move(seen)));
  }
  if (readers.at(weight) == Readers::Depthwise) return own_ranges(factors, most);
  const double typical = median(factors);
  const double least = readers.at(weight) == Readers::Convolutions ? 1 : 0.25;
  for (double& factor : factors)
    factor = typical == 0 ? 1 : std::sqrt(std::clamp(factor / typical, least, 16.0));
  return factors;
}

std::vector<double> Findings::channel_means(const std::string& weight) const {
  const auto found = totals.find(weight);
  if (found == totals.end()) return {};
  std::vector<double> means = trimmed(found->second, 0, 1);
  for (double& mean : means) mean /= found->second.back();
  return means;
}

bool Findings::needs_more_bits(const std::string& weight) const {
  constexpr double kToleratedError = 0.08;
  const auto found = errors.find({weight, Form::Calibrated});
  return found != errors.end() && found->second.value() > kToleratedError;
}

bool Findings::is_better_uncalibrated(const std::string& weight,
                                      const std::string& activation) const {
  // Fixed ranges are quicker, so they may lose a little more, or anything that is small anyway.
  constexpr double kToleratedRatio = 1.5;
  constexpr double kToleratedError = 0.02;
  // The errors are measured on the very data that gave the ranges, so they hide what a few tokens
  // have missed: MiniLM's cosine on other texts fell to 0.8 with 8 sentences.
  constexpr double kLeastRows = 512;
  const auto with = errors.find({weight, Form::Calibrated});
  const auto without = errors.find({weight, Form::Uncalibrated});
  if (with == errors.end() || without == errors.end()) return false;
  const auto seen = rows.find(activation);
  return seen == rows.end() || seen->second < kLeastRows ||
         with->second.value() >
             std::max(kToleratedRatio * without->second.value(), kToleratedError);
}

std::optional<Array> Findings::real_elements_of(const Array& result) const {
  if (real_elements.empty()) return std::nullopt;
  const auto found = real_elements.find(contents_key(result));
  if (found == real_elements.end()) return std::nullopt;
  return found->second.broadcast_to(result.shape());
}

void Calibration::measure(const std::vector<Value>& outputs, decltype(Recorder::record) record) {
  for (const Value output : outputs) output.graph().add_output(output);
  recorders_.push_back({outputs.size(), std::move(record)});
}

void Calibration::record(std::span<const Array> readings) {
  for (const Recorder& recorder : recorders_) {
    recorder.record(*this, readings.first(recorder.readings));
    readings = readings.subspan(recorder.readings);
  }
}

void Calibration::measure_channels(Value activation, const std::string& weight, std::string layer,
                                   Readers readers) {
  const int64_t channel = activation.rank() - 1;
  findings_->readers.try_emplace(weight, readers);
  const Value is_used = reduce(Op::ReduceMax, abs(activation), {channel}) > 0;
  measure({reduce(Op::ReduceMax, abs(activation), axis_range(0, channel)),
           sum(convert(is_used, DType::I64), axis_range(0, channel + 1))},
          [weight, layer = std::move(layer)](Calibration& self, std::span<const Array> readings) {
            std::vector<double> sizes = readings[0].values<double>();
            if (std::ranges::count(sizes, -INFINITY) == std::ssize(sizes))
              return;  // it had no rows
            require(std::ranges::all_of(sizes, [](double size) { return std::isfinite(size); }),
                    "the input of layer '{}' holds a NaN or an infinity", layer);
            self.findings_->largest[weight].push_back(std::move(sizes));
            self.findings_->rows[weight] += readings[1].item().to_double();
          });
  if (readers == Readers::Any) return;
  measure({sum(activation, axis_range(0, channel)),
           size_value(activation.graph(), DType::I64, numel(trimmed(activation.shape(), 0, 1)))},
          [weight](Calibration& self, std::span<const Array> readings) {
            const std::vector<double> sums =
                joined(readings[0].values<double>(), readings[1].values<double>());
            std::vector<double>& totals = self.findings_->totals[weight];
            totals.resize(sums.size());
            std::ranges::transform(totals, sums, totals.begin(), std::plus());
          });
}

void Calibration::measure_histogram(size_t number, Value activation, const std::string& weight) {
  Graph& graph = activation.graph();
  const std::vector<double> factors = findings_->channel_factors(weight);
  const Value x = factors.empty() ? activation : activation / vector_of(graph, factors);
  const Value place = log(abs(x)) * (kBinsPerOctave * std::numbers::log2e) + kBinOfOne;
  const Value bin =
      convert(clamp(place, 0, kBins - 1) + select(x < 0, scalar_like(x, kBins), 0), DType::I32);
  measure({scatter(Op::ScatterAdd, full(graph, {DType::I64, {2 * kBins}}, 0),
                   {reshape(bin, {numel(x.shape())})}, scalar(graph, DType::I64, 1))},
          [number](Calibration& self, std::span<const Array> readings) {
            std::vector<double> counts = readings[0].values<double>();
            if (std::reduce(counts.begin(), counts.end()) > 0)
              self.histograms_[number].push_back(std::move(counts));
          });
}

void Calibration::measure_error(size_t number, const std::string& weight, Form form,
                                Value difference, Value exact) {
  const auto squares = [](Value x) {
    const Value wide = convert(x, DType::F64);
    return sum(wide * wide, axis_range(0, x.rank()));
  };
  measure({squares(difference), squares(exact)},
          [=](Calibration& self, std::span<const Array> readings) {
            for (RelativeError* error :
                 {&self.errors_[{number, form}], &self.findings_->errors[{weight, form}]}) {
              error->squared_errors += readings[0].item().to_double();
              error->squared_results += readings[1].item().to_double();
            }
          });
}

void Calibration::measure_padding(Value result, Value is_real) {
  measure({result, is_real}, [](Calibration& self, std::span<const Array> readings) {
    self.findings_->real_elements.try_emplace(contents_key(readings[0]), readings[1]);
  });
}

std::optional<FixedRange> Calibration::range(size_t number, const std::string& weight) const {
  // Unlike rounding errors, those of clipping all have one sign, and meet the values that matter
  // most.
  constexpr double kWeightOfClipping = 8;
  const auto histograms = histograms_.find(number);
  if (histograms == histograms_.end()) return std::nullopt;
  const Side positive(histograms->second, 0);
  const Side negative(histograms->second, kBins);
  const double count = positive.count() + negative.count();
  if (count == 0 || positive.overflows() || negative.overflows()) return std::nullopt;

  double least = INFINITY;
  double step = 0;
  double zero = 0;
  const auto lows = negative.limits();
  for (const auto& [high, high_error] : positive.limits()) {
    for (const auto& [low, low_error] : lows) {
      const double tried = (high + low) / 255;
      const double error =
          (kWeightOfClipping * (high_error + low_error)) + (count * tried * tried / 12);
      if (tried > 0 && error < least)
        std::tie(least, step, zero) = std::tuple(error, tried, low / tried);
    }
  }
  return FixedRange{findings_->channel_factors(weight), step, std::llround(zero)};
}

std::optional<double> Calibration::error(size_t number, Form form) const {
  const auto found = errors_.find({number, form});
  return found == errors_.end() ? std::nullopt : std::optional(found->second.value());
}

}  // namespace afterglow::quantize
