// From a graph to kernels for one target.
#pragma once

#include <optional>
#include <vector>

#include "kernels/kernels.h"

namespace afterglow::schedule {

struct Step : kernels::Generated {
  /// Which output of the graph the first buffer is, if any. A step that reads its own result is a
  /// copy for an output that is an input, a constant or an earlier output.
  std::optional<size_t> output;
};

/// The steps in running order. Needs a simplified graph with packed weights.
std::vector<Step> make_steps(const graph::Graph& graph, const Target& target);

}  // namespace afterglow::schedule
