// Makes a module of an image.
#pragma once

#include "image/image.h"
#include "platform/files.h"
#include "serving/module.h"

namespace afterglow::image {

/// The module reads its weights where they lie. The team checks those of the build that is taken.
/// `linked` are a bundle's kernels. Throws CpuError if this CPU runs no build, and FormatError if
/// the weights are not the image's.
serving::Module load(Image image, const platform::Mapping& weights, runtime::Team team,
                     std::span<const KernelFunction> linked = {});

}  // namespace afterglow::image
