// Goes through a model's nodes, into subgraphs and local functions, and applies their definitions.
#pragma once

#include "frontend/onnx/blockers.h"
#include "frontend/onnx/operation.h"

namespace afterglow::onnx {

/// The outputs of the main graph. It goes on past unsupported nodes, and then throws BlockedError
/// with them and those in `known`. Throws Error, naming the node, for one that is not valid.
Results import_graph(const ModelProto& model, Workspace& workspace, const std::vector<Item>& inputs,
                     Blockers known);

}  // namespace afterglow::onnx
