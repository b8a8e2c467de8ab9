// The back ends, and the parts that they are made of.
#pragma once

#include "compiler/ahead.h"
#include "schedule/schedule.h"
#include "target/target.h"

namespace afterglow::compiler {

/// Each takes a verified graph without dead code. That for the CPU must have been optimised.
Compiled compile_for_cpu(graph::Graph graph, const Options& options);
Compiled compile_for_interpreter(graph::Graph graph, const Options& options);

/// With the options' orders of axes.
runtime::Signature ordered_signature(const graph::Graph& graph, const Options& options);

runtime::Aliasing aliasing_of(const graph::Graph& graph);

/// Makes one call of a graph. If it `follows_overlap`, it writes to the inputs where that says so.
void interpret(const graph::Graph& graph, const runtime::Signature& signature,
               const runtime::CallFrame& call, Sizes& sizes, bool follows_overlap);

/// Runs the passes that suit every target. Returns the layers if it lowers their precision.
std::vector<LayerReport> optimize(graph::Graph& graph, const Options& options);
/// Runs those that then make the graph ready for scheduling.
void specialize(graph::Graph& graph, const Target& target, const Options& options);

/// The work on constants runs here and now, whichever CPU the rest is for.
inline const Target& target_for_constants(const Target& target) {
  return host_target(target.runs_here() ? target.name : "");
}

/// Small constants are copied, and large ones too unless the graph owns them.
Assembled assemble(const graph::Graph& graph, const Target& target, const Options& options,
                   bool owns_large_constants, const schedule::Planner& planner = {});
/// The same with its code.
Assembled generate_program(const graph::Graph& graph, const Target& target, const Options& options,
                           bool owns_large_constants, const schedule::Planner& planner = {});

/// Makes room for tensors in one block, has `fill` write them, and shares the block if it can.
std::vector<Array> fill_block(const std::vector<runtime::Parameter>& tensors,
                              const std::function<void(std::span<std::byte* const>)>& fill);

}  // namespace afterglow::compiler
