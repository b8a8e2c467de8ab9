// Histograms are by the logarithm of the size, first of the positive values and then of the
// negative ones. So they need no range to be known beforehand, and those of several calls add up.
#include "quantize/calibration.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "base/interrupt.h"

namespace afterglow::quantize {

using namespace graph;

namespace {

constexpr int64_t kBinsPerOctave = 16;
/// Sizes from 2^-40 to 2^40. The first bin also takes anything smaller, which counts as zero.
constexpr int64_t kBinOfOne = 40 * kBinsPerOctave;
constexpr int64_t kBins = 2 * kBinOfOne;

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

}  // namespace

// Halfway to making all channels equal. The weights take the other half, as in SmoothQuant.
std::vector<double> Calibration::Activation::channel_factors() const {
  std::vector<double> factors;
  for (size_t channel = 0; channel < largest.at(0).size(); ++channel) {
    std::vector<double> seen;
    for (const std::vector<double>& call : largest) seen.push_back(call[channel]);
    factors.push_back(median(std::move(seen)));
  }
  const double typical = median(factors);
  for (double& factor : factors)
    factor = typical == 0 ? 1 : std::sqrt(std::clamp(factor / typical, 0.25, 16.0));
  return factors;
}

Value Calibration::measure_channels(size_t number, Value activation, std::string layer) {
  activations_.resize(std::max(activations_.size(), number + 1));
  activations_[number] = {.layer = std::move(layer)};
  return reduce(Op::ReduceMax, abs(activation), axis_range(0, activation.rank() - 1));
}

Value Calibration::measure_histogram(size_t number, Value activation) const {
  Graph& graph = activation.graph();
  const Activation& known = activations_.at(number);
  const Value x =
      known.largest.empty() ? activation : activation / scales_of(graph, {known.channel_factors()});
  const Value place = log(abs(x)) * (kBinsPerOctave * std::numbers::log2e) + kBinOfOne;
  const Value bin =
      convert(clamp(place, 0, kBins - 1) + select(x < 0, scalar_like(x, kBins), 0), DType::I32);
  return scatter(Op::ScatterAdd, full(graph, {DType::I64, {2 * kBins}}, 0),
                 {reshape(bin, {numel(x.shape())})}, scalar(graph, DType::I64, 1));
}

Value Calibration::measure_error(Value actual, Value exact) {
  const auto squares = [](Value x) { return reshape(sum(x * x, axis_range(0, x.rank())), {1}); };
  return concat({squares(convert(actual - exact, DType::F64)), squares(convert(exact, DType::F64))},
                0);
}

void Calibration::record(Probe probe, std::span<const Array> readings) {
  if (probe == Probe::Errors) squares_.resize(readings.size());
  for (size_t i = 0; i < readings.size(); ++i) {
    std::vector<double> values = readings[i].values<double>();
    switch (probe) {
      case Probe::Channels:
        if (std::ranges::count(values, -INFINITY) == std::ssize(values)) break;  // it had no rows
        require(std::ranges::all_of(values, [](double v) { return std::isfinite(v); }),
                "the input of layer '{}' holds a NaN or an infinity", activations_.at(i).layer);
        activations_[i].largest.push_back(std::move(values));
        break;
      case Probe::Histograms:
        if (std::reduce(values.begin(), values.end()) > 0)
          activations_.at(i).histograms.push_back(std::move(values));
        break;
      case Probe::Errors:
        squares_[i].first += values[0];
        squares_[i].second += values[1];
        break;
    }
  }
}

std::optional<FixedRange> Calibration::range(size_t number) const {
  // Unlike rounding errors, those of clipping all have one sign, and meet the values that matter
  // most.
  constexpr double kWeightOfClipping = 8;
  const Activation& activation = activations_.at(number);
  if (activation.histograms.empty()) return std::nullopt;
  const Side positive(activation.histograms, 0);
  const Side negative(activation.histograms, kBins);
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
  FixedRange range{activation.channel_factors(), std::llround(zero)};
  for (double& factor : range.scales) factor *= step;
  return range;
}

std::optional<double> Calibration::error(size_t number) const {
  if (number >= squares_.size()) return std::nullopt;
  const auto [errors, results] = squares_[number];
  return errors == 0 ? 0 : std::sqrt(errors / results);
}

}  // namespace afterglow::quantize
