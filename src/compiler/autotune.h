// Times a few plans for each kernel, and remembers the winners beside the machine code.
#pragma once

#include "compiler/compiler.h"
#include "schedule/tasks.h"

namespace afterglow::compiler {

inline constexpr int kCandidates = 8;

/// The first is the usual plan itself.
kernels::Plan candidate(kernels::Plan usual, int number);

/// Picks the quickest candidates at the graph's typical sizes, on the options' team. Where those
/// sizes are no valid call, it keeps the usual plans.
schedule::Planner autotune(const graph::Graph& graph, const Target& target, const Options& options);

}  // namespace afterglow::compiler
