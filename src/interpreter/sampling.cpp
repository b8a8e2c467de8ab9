#include <algorithm>
#include <array>

#include "base/interrupt.h"
#include "interpreter/primitives.h"

namespace afterglow::interpreter {
namespace {

/// The two pixels around a position along one axis, each with its weight.
std::array<std::pair<int64_t, double>, 2> neighbours(double position, int64_t size) {
  position = std::clamp<double>(position, 0, static_cast<double>(size - 1));
  const auto low = static_cast<int64_t>(position);
  const double beyond = position - static_cast<double>(low);
  return {{{low, 1 - beyond}, {std::min(low + 1, size - 1), beyond}}};
}

}  // namespace

Array sample_sum(const Evaluation& call) {
  const Ints& shape = call.in[0].shape();
  const auto [height, width, channels] = std::tuple(shape[1], shape[2], shape[3]);
  const std::vector<double> pixels = call.in[0].values<double>();
  const Ints plans = call.in[1].values<int64_t>();
  const std::vector<double> lattices = call.in[2].values<double>();
  std::vector<double> sums(call.shape[0] * channels);
  for (int64_t bin = 0; bin < call.shape[0]; ++bin) {
    const std::span plan = std::span(plans).subspan(3 * bin, 3);
    const std::span lattice = std::span(lattices).subspan(6 * bin, 6);
    check_index(call, plan[0], shape[0]);
    for (int64_t i = 0; i < plan[1] && !pixels.empty(); ++i) {
      check_interrupt();
      for (int64_t j = 0; j < plan[2]; ++j) {
        const auto along = [&](int axis) {
          return lattice[axis] + (static_cast<double>(i) * lattice[axis + 2]) +
                 (static_cast<double>(j) * lattice[axis + 4]);
        };
        const auto near = [&](int axis, int64_t size) {
          return -1 <= along(axis) && along(axis) <= static_cast<double>(size);
        };
        if (!near(0, height) || !near(1, width)) continue;
        for (const auto& [y, y_weight] : neighbours(along(0), height)) {
          for (const auto& [x, x_weight] : neighbours(along(1), width)) {
            add_scaled(std::span(sums).subspan(bin * channels, channels), y_weight * x_weight,
                       &pixels[((((plan[0] * height) + y) * width) + x) * channels]);
          }
        }
      }
    }
  }
  return call.result(sums);
}

}  // namespace afterglow::interpreter
