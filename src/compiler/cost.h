// The work that a kernel has to do, and how quickly this CPU could do it.
#pragma once

#include <span>
#include <string>

#include "graph/graph.h"
#include "loops/ir.h"
#include "runtime/report.h"
#include "runtime/threads.h"

namespace afterglow::compiler {

using runtime::Arithmetic;
using runtime::Cost;

/// Of computing `members` from `reads`, and storing `results`. `code` does that, or is null if the
/// interpreter does.
Cost cost_of(std::span<const graph::Value> members, std::span<const graph::Value> reads,
             std::span<const graph::Value> results, const loops::Kernel* code);

/// Measures how many multiply-adds a second the team can do at best with this target.
double measure_peak(const std::string& target, runtime::Team team,
                    Arithmetic arithmetic = Arithmetic::Float32);

/// Measures how many bytes a second the team can read from main memory.
double measure_bandwidth(const std::string& target, runtime::Team team);

}  // namespace afterglow::compiler
