// Compiles a whole model ahead of time, for several CPUs.
#pragma once

#include "compiler/ahead.h"
#include "image/weights.h"
#include "storage/model.h"

namespace afterglow::driver {

/// Without repeats, the fastest first, and planned for so many threads, or with 0 for a usual
/// number. Throws Error for an unknown name.
std::vector<Target> targets_named(const std::vector<std::string>& names, int64_t threads = 0);

/// Gives a program its code, wherever that is to lie.
using CodeMaker = std::function<void(compiler::Assembled&, const Target&)>;

/// Holds one target's packed weights at a time.
image::Image compile_image(const storage::Model& model, std::span<const Target> targets,
                           compiler::Options options, image::WeightWriter& weights,
                           const CodeMaker& make_code);

/// Writes an `.agx` file.
void write_compiled(const storage::Model& model, std::span<const Target> targets,
                    const compiler::Options& options, const Sink& sink);

}  // namespace afterglow::driver
