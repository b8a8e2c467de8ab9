// What tensors and sequences share.
#pragma once

#include "frontend/onnx/operation.h"

namespace afterglow::onnx {

/// The parts' other sizes are taken to be equal.
Value concatenated(const Operation& op, std::vector<Value> parts, int64_t axis);

std::vector<Value> split(const Operation& op, Value x, int64_t axis, const Shape& lengths);

}  // namespace afterglow::onnx
