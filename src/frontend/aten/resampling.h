// What resizing and sampling images share.
#pragma once

#include <array>

#include "frontend/aten/call.h"

namespace afterglow::aten {

/// An input position along one axis, and how much it counts.
struct Tap {
  Value index;
  Value weight;
};

/// Resizes one axis of the channels-last `x`. The taps broadcast over [batch, spatial...].
Value blend(Value x, int64_t axis, const std::vector<Tap>& taps);

/// Keys' cubic convolution, at a distance of at most 1 and at one from 1 to 2.
inline Value cubic_near(Value d, double a) { return (d * (a + 2) - (a + 3)) * d * d + 1; }
inline Value cubic_far(Value d, double a) { return ((d * a - 5 * a) * d + 8 * a) * d - 4 * a; }

/// With PyTorch's coefficient, for a position `t` past the second of four pixels.
inline std::array<Value, 4> cubic_weights(Value t) {
  constexpr double kA = -0.75;
  return {cubic_far(t + 1, kA), cubic_near(t, kA), cubic_near(1 - t, kA), cubic_far(2 - t, kA)};
}

}  // namespace afterglow::aten
