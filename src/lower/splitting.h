// Cuts up long reductions and softmaxes that have too few results to give every thread one.
#pragma once

#include "graph/graph.h"

namespace afterglow::lower {

/// The parts follow from the shapes alone, so no result depends on the number of threads. It comes
/// after the passes that move axes.
void split_reductions(graph::Graph& graph);

}  // namespace afterglow::lower
