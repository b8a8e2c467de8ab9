// Decides which nodes of a TorchScript graph go into which fusion group.
#pragma once

#include <torch/csrc/jit/ir/alias_analysis.h>

#include "frontend/torchscript/rewrites.h"
#include "frontend/torchscript/settings.h"

namespace afterglow::torchscript {

struct Part {
  std::vector<jit::Node*> nodes;  // in their original order
  bool is_group;
};

/// All top-level nodes but the constants, in an order that keeps the graph's meaning. A group's
/// results are tensors only. It has at least two nodes, counting the constants that it uses.
std::vector<Part> partition(jit::Graph& graph, const jit::AliasDb& aliases,
                            const NodeFilter& is_fusible, const FuserOptions& options);

}  // namespace afterglow::torchscript
