// Between levels and real numbers, in the form that the passes turn into products of integers.
#pragma once

#include "frontend/onnx/operation.h"

namespace afterglow::onnx {

/// As float32. The scale and the zero point, which may be null, have one element, or one for each
/// position along `axis`, or with a `block` one for each run of so many there.
Value dequantized(const Operation& op, Value levels, Value scale, Value zero, int64_t axis = 0,
                  int64_t block = 0);

/// `x` as 8-bit levels over its own range and 0, dequantized again.
Value through_8_bits(const Operation& op, Value x);

}  // namespace afterglow::onnx
