// The text form of a graph:
//
//   size n in [1, 512]
//   %x = input : f32[n, 2]
//   %0 = constant [0.5, 2] : f32[1, 2]
//   %1 = mul %x, %0 : f32[n, 2]
//   %2 = reduce_sum %1 axes=[1] : f32[n, 1]    # a comment
//   return %2
//
// An input that seldom changes is spelled `weight`. Only inputs and constants need their type. Any other is checked if it is given.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

namespace afterglow::graph {

/// Constants with more than `most_elements` elements show as `[...]`, which does not parse back.
std::string print(const Graph& graph, int64_t most_elements = INT64_MAX);

/// For Graphviz.
std::string to_dot(const Graph& graph);

/// Throws Error with the line and the cause.
Graph parse(std::string_view text);

}  // namespace afterglow::graph
