// The work that a kernel has to do, and how quickly this CPU could do it.
#pragma once

#include <span>
#include <string>

#include "graph/graph.h"
#include "loops/ir.h"
#include "runtime/threads.h"

namespace afterglow::compiler {

/// The instructions that multiply. Each has a peak of its own.
enum class Arithmetic : uint8_t {
  Float32,  // also for narrower operands that are widened to it
  Float64,
  BFloat16,
  Int16,  // bytes, where the target has no exact dot product for them
  Int8,
  Int4,  // bytes whose sums fit 16 bits
};

/// Of one run of a kernel.
struct Cost {
  /// By the direct method.
  Expr multiply_adds;
  /// The share of those that it performs, which Winograd's method lowers.
  double performed = 1;
  Arithmetic arithmetic = Arithmetic::Float32;
  /// What it reads and writes, each element once.
  Expr bytes;
};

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
