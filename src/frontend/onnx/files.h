// A model's own file, and those with its external data.
#pragma once

#include <filesystem>

#include "storage/model.h"

namespace afterglow::onnx {

/// Weights are read again for later calls' graphs, so this refuses a file that has been written to
/// since. Throws std::system_error.
storage::Source open_model(const std::filesystem::path& path);

/// Throws FormatError unless `location` names a regular file in the model's folder or below it.
storage::Source open_external(const std::filesystem::path& model, const std::string& location);

}  // namespace afterglow::onnx
