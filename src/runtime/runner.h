#pragma once

#include <memory>

#include "platform/executable_memory.h"
#include "runtime/executable.h"
#include "runtime/program.h"

namespace afterglow::runtime {

/// Makes a program ready to run in this process. One that seldom runs need not keep its memory.
std::shared_ptr<const Executable> load(Program program, bool keeps_workspaces = true);
/// The same with this code in place of its own.
std::shared_ptr<const Executable> load(Program program, platform::LoadedCode code);

}  // namespace afterglow::runtime
