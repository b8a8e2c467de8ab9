// Decides which values are stored in memory. Each becomes a kernel, and the other nodes are
// computed in registers, inside the kernels that use them.
#pragma once

#include <vector>

#include "graph/scopes.h"
#include "kernels/group.h"

namespace afterglow::schedule {

/// The groups in the order in which their results run. Needs a simplified graph with packed
/// weights.
std::vector<kernels::Group> fuse(const graph::Graph& graph, const graph::Scopes& scopes);

}  // namespace afterglow::schedule
