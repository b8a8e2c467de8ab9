// Random valid graphs, for the tests and for the loader's fuzzer.
#pragma once

#include "graph/graph.h"
#include "random.h"

namespace afterglow::test {

/// Up to two of its sizes vary, from 0 up. Values stay small, so results can be compared.
graph::Graph random_graph(Random& random);

/// Adds a few nodes on top of the graph's float32 values, and an output. For a graph that did not
/// come from here it may throw Error.
void grow(graph::Graph& graph, Random& random);

/// A value for each of the graph's sizes: often 0, 1 or 2, and else one that leaves remainders.
Ints random_sizes(const graph::Graph& graph, Random& random);

}  // namespace afterglow::test
