// From an ONNX model to one that can be compiled and saved.
#pragma once

#include "frontend/onnx/inputs.h"

namespace afterglow::onnx {

/// What the user knows beyond the file. The keys are names of inputs, and in `sizes` of dimensions.
struct ImportOptions {
  /// The shapes of a typical call, for which kernels are planned.
  std::map<std::string, Ints> example;
  std::map<std::string, int64_t> sizes;
  std::map<std::string, Ints> shapes;
  /// These stop being inputs.
  std::map<std::string, Array> constants;
};

/// It has one function, whose variant takes all that the file declares, if one graph can. For other
/// calls it makes graphs as they come. Throws BlockedError, FormatError, or InputError for options
/// that do not fit.
storage::Model import_model(ModelProto model, const ImportOptions& options = {});

}  // namespace afterglow::onnx
