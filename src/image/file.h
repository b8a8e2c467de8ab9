// An image with its weights as one `.agx` file. docs/format.md describes that.
#pragma once

#include "image/weights.h"
#include "serving/module.h"

namespace afterglow::image {

/// `compile` writes the weights as it goes.
void write_file(const Sink& sink, const std::function<Image(WeightWriter&)>& compile);

/// Maps the file, and makes its code executable. Throws as `load` does, and std::system_error.
serving::Module load_file(const std::string& path, runtime::Team team);

}  // namespace afterglow::image
