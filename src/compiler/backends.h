// The back ends. Each takes a verified graph without dead code.
#pragma once

#include "compiler/compiler.h"
#include "loops/target.h"

namespace afterglow::compiler {

Compiled compile_for_cpu(graph::Graph graph, const Options& options);
Compiled compile_for_interpreter(graph::Graph graph, const Options& options);

/// Runs the passes that make a graph ready for scheduling.
void optimize(graph::Graph& graph, const loops::Target& target, const Options& options);

/// Schedules an optimised graph and generates its code. Small constants are copied, and large ones
/// too unless the graph owns them.
Compiled generate_program(const graph::Graph& graph, const loops::Target& target,
                          const Options& options, bool owns_large_constants);

runtime::Signature signature_of(const graph::Graph& graph);

}  // namespace afterglow::compiler
