// Shares out work that allocates and throws, such as generating code. Kernels have Region.
#pragma once

#include <functional>

#include "runtime/threads.h"

namespace afterglow::runtime {

/// Calls `job` with each number below `count`. After an exception no more are started, and it is
/// thrown to the caller.
void parallel_for(Team team, size_t count, const std::function<void(size_t)>& job);

}  // namespace afterglow::runtime
