// Runs a glow::FusionGroup node: compiled for each signature that it meets, or else by PyTorch.
#pragma once

#include "frontend/torchscript/compiled_graph.h"

namespace afterglow::torchscript {

/// Makes the groups of `graph` compile this way, whatever the global settings are by then.
void pin_compile_mode(jit::Graph& graph, const CompileMode& mode);

/// For the whole process.
struct GroupStatistics {
  int64_t compilations;
  int64_t compiled_runs;
  int64_t pytorch_runs;
};

GroupStatistics group_statistics();

}  // namespace afterglow::torchscript
