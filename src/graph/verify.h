#pragma once

#include "graph/graph.h"

namespace afterglow::graph {

/// Checks order, types, use counts, constants and size symbols. Throws InternalError, since
/// nothing that a user does should be able to break them.
void verify(const Graph& graph);

}  // namespace afterglow::graph
