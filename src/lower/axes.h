// Lets a softmax, a normalization or a scan work across memory, in place of transposing twice.
#pragma once

#include "graph/graph.h"

namespace afterglow::lower {

/// Needs layouts propagated, and leaves transposes to propagate again.
void work_across_memory(graph::Graph& graph);

}  // namespace afterglow::lower
