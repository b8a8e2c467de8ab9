// Patterns that fusion groups show as single nodes, because Glow's did. They mean nothing to the
// compiler: they are undone before a group is imported, and wherever they end up outside one.
#pragma once

#include <functional>

#include "frontend/torchscript/nodes.h"

namespace afterglow::torchscript {

/// Whether a rewrite may replace this node.
using NodeFilter = std::function<bool(const jit::Node*)>;

void fuse_known_patterns(jit::Graph& graph, const NodeFilter& allowed);
void fuse_branched_linear(jit::Graph& graph, const NodeFilter& allowed);
void undo_rewrites(jit::Graph& graph);

/// Deletes every prim::RaiseException. The fuser itself never does.
void remove_exceptions(jit::Block* block);

}  // namespace afterglow::torchscript
