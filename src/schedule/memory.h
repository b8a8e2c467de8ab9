// The static memory plan: where in one arena each intermediate value lives.
#pragma once

#include <span>
#include <unordered_map>

#include "schedule/schedule.h"

namespace afterglow::schedule {

struct MemoryPlan {
  std::unordered_map<graph::Value, Expr> offsets;  // in bytes, each a multiple of kAlignment
  Expr arena_bytes;
};

/// Places the result of every step that is not an output. Values that are never alive at the same
/// time share memory, and no step's result overlaps anything that it reads.
MemoryPlan plan_memory(std::span<const Step> steps);

}  // namespace afterglow::schedule
