#pragma once

#include <memory>

#include "runtime/executable.h"
#include "runtime/program.h"

namespace afterglow::runtime {

/// Makes a program ready to run in this process.
std::shared_ptr<const Executable> load(Program program);

}  // namespace afterglow::runtime
