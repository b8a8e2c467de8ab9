// Activations that are also attributes of other operators.
#pragma once

#include "frontend/onnx/operation.h"

namespace afterglow::onnx {

struct HardSigmoid {
  static constexpr float kUsualSlope = 0.2F;
  static constexpr float kUsualShift = 0.5F;

  double slope;
  double shift;

  Value operator()(Value x) const { return clamp(x * slope + shift, 0, 1); }
};

}  // namespace afterglow::onnx
