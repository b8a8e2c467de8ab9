#pragma once

#include "frontend/onnx/operation.h"

namespace afterglow::onnx {

/// NumPy's matmul, on sizes that are taken to fit. 16-bit floats give float32.
Value product(const Operation& op, Value a, Value b);

}  // namespace afterglow::onnx
