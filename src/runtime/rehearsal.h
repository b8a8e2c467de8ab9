// Times some kernels of a program without a call's data.
#pragma once

#include <span>
#include <vector>

#include "runtime/program.h"
#include "runtime/threads.h"

namespace afterglow::runtime {

/// For each program, the least seconds that each of the launches with these numbers takes. The
/// programs take turns. All memory but the constants starts as
/// zeros, no loop repeats, and checks may fail. The sizes must meet all their conditions.
std::vector<std::vector<double>> rehearse(std::span<const Program> programs, const Sizes& sizes,
                                          std::span<const size_t> launches, Team team, int rounds);

}  // namespace afterglow::runtime
