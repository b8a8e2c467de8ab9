// Tensors in ONNX's containers.
#pragma once

#include <span>
#include <string>

#include "base/strided.h"

namespace afterglow::onnx {

/// The elements in row-major order.
std::string raw_data(const TensorView& tensor);

/// A GraphProto with these as its initializers, which are named by their positions.
std::string write_tensors(std::span<const TensorView> tensors);

}  // namespace afterglow::onnx
