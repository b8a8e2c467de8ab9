#pragma once

#include "graph/graph.h"

namespace afterglow::lower {

/// Makes a tree of a concatenation with more parts than one kernel can compute. Otherwise each part
/// would get a kernel of its own, and be copied all the same.
void split_wide_concatenations(graph::Graph& graph);

}  // namespace afterglow::lower
