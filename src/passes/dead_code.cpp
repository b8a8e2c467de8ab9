#include "passes/passes.h"

namespace afterglow::passes {

// The graph counts uses exactly, which leaves nothing to analyse.
void eliminate_dead_code(graph::Graph& graph) { graph.erase_unused(); }

}  // namespace afterglow::passes
