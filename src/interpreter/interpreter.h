// Evaluates a graph with plain loops. It is the reference for every pass and back end, so it
// shares no kernel code with them, and it rounds each primitive's result once, from double.
#pragma once

#include <span>
#include <vector>

#include "base/sizes.h"
#include "graph/graph.h"

namespace afterglow::interpreter {

/// The value of one node. The result may share memory with an operand.
Array evaluate(graph::Value node, std::span<const Array> operands, const Sizes& sizes = {});

/// The outputs for inputs that already have the graph's types.
/// `seconds`, if not empty, receives the duration of each node that is not an input or a constant.
std::vector<Array> run(const graph::Graph& graph, std::span<const Array> inputs,
                       const Sizes& sizes = {}, std::span<double> seconds = {});

}  // namespace afterglow::interpreter
