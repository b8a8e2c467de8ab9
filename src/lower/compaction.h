#pragma once

#include "graph/graph.h"

namespace afterglow::lower {

/// Runs a transformer's layers only on the tokens that its outputs depend on, which leaves out
/// padding, and in a classifier's last layer all tokens but one. The others' rows are gathered into
/// one matrix, and are spread out again for attention. Needs attention's ranges found.
void compact_rows(graph::Graph& graph);

}  // namespace afterglow::lower
