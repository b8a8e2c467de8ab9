// The weights of bicubic interpolation.
#pragma once

#include <array>

#include "frontend/aten/call.h"

namespace afterglow::aten {

/// Keys' cubic convolution with a = -0.75, for a position `t` past the second of four pixels.
inline std::array<Value, 4> cubic_weights(Value t) {
  const auto near = [](Value d) { return (d * 1.25 - 2.25) * d * d + 1; };
  const auto far = [](Value d) { return ((d * -0.75 + 3.75) * d - 6) * d + 3; };
  return {far(t + 1), near(t), near(1 - t), far(2 - t)};
}

}  // namespace afterglow::aten
