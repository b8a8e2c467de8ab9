// Decides which stored values share a buffer. The graph stays pure, but where an old value is dead:
// an update happens in its memory, a loop carries it without a copy, and a kernel writes straight
// to the input or output that its result ends up in. Everywhere else there is a copy.
#pragma once

#include <optional>
#include <vector>

#include "graph/scopes.h"
#include "runtime/program.h"
#include "runtime/threads.h"
#include "schedule/tasks.h"

namespace afterglow::schedule {

/// A kernel, or a Loop, an EndLoop or a Bind.
struct Action {
  /// What the kernel writes first, or the control node.
  graph::Value node;
  std::optional<kernels::Generated> kernel;
  /// Those of a kernel in its order, of the carried values at a loop's end, or of a bound integer.
  std::vector<size_t> buffers;
  /// For an update that is made to an input itself, the buffers of its indices.
  std::optional<std::vector<size_t>> indices;
};

struct Placement {
  std::vector<Action> steps;
  /// Those in an arena have no place in it yet.
  std::vector<runtime::Location> buffers;
  std::vector<graph::Value> constants;
  /// The buffer of each output, after those that are written to inputs.
  std::vector<size_t> outputs;
};

/// Generates the chains' kernels, and the copies that are needed.
Placement place(const graph::Graph& graph, const graph::Scopes& scopes,
                const std::vector<Chain>& chains, const Target& target, runtime::Team team,
                const Planner& planner);

}  // namespace afterglow::schedule
