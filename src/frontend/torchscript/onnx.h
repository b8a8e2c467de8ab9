// Captures for bug reports, in ONNX's containers.
#pragma once

#include "frontend/torchscript/tensors.h"
#include "graph/graph.h"

namespace afterglow::torchscript {

/// A ModelProto in text form. Its nodes are our primitives, in the domain "afterglow".
std::string onnx_model_text(const graph::Graph& graph);
void write_zipped_model(const std::string& path, std::string_view text);

/// A binary GraphProto with the tensors as its initializers.
std::string onnx_tensors(const Tensors& tensors);

}  // namespace afterglow::torchscript
