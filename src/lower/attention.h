// Chooses the form of attention that suits its number of queries.
#pragma once

#include "graph/graph.h"

namespace afterglow::lower {

/// With few queries, attention becomes one to each run of keys, which threads can share, and the
/// nodes that merge those. The runs do not depend on the number of threads.
void split_attention(graph::Graph& graph);

}  // namespace afterglow::lower
