// Gathers the parts of a TorchScript graph that can be compiled into glow::FusionGroup nodes.
#pragma once

#include <optional>

#include "frontend/torchscript/nodes.h"
#include "frontend/torchscript/settings.h"

namespace afterglow::torchscript {

inline constexpr std::string_view kFusionGroup = "glow::FusionGroup";

/// Changes `graph` in place and compiles nothing. `kinds` replaces the set of supported nodes.
void fuse(std::shared_ptr<jit::Graph>& graph, const FuserOptions& options,
          const std::optional<std::set<std::string>>& kinds = std::nullopt);

/// Leaves only PyTorch's own nodes, with no calls.
void unfuse(jit::Graph& graph);

}  // namespace afterglow::torchscript
