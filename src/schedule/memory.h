// The static memory plan: where in one arena each temporary buffer lies.
#pragma once

#include <span>
#include <vector>

#include "base/expr.h"

namespace afterglow::schedule {

struct Lifetime {
  Expr bytes;
  size_t first_step;
  size_t last_step;
};

struct MemoryPlan {
  std::vector<Expr> offsets;  // in bytes, each a multiple of kAlignment
  Expr arena_bytes;
};

/// Buffers that are never alive in the same step share memory. They are in the order of their first
/// steps.
MemoryPlan plan_memory(std::span<const Lifetime> buffers);

}  // namespace afterglow::schedule
