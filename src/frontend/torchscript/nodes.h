// What kind of work a TorchScript node is.
#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include "graph/graph.h"

namespace afterglow::torchscript {

namespace jit = torch::jit;

inline std::string_view kind_of(const jit::Node* node) { return node->kind().toQualString(); }

bool is_tensor_type(const c10::TypePtr& type);
bool makes_tensors(const jit::Node* node);

/// It looks at a tensor's type, and never at its elements or strides.
bool is_type_query(const jit::Node* node);
/// It moves the items of a list, tuple or dict without looking at them.
bool is_container_operation(const jit::Node* node);
/// A trace does arithmetic on sizes with such operators, on tiny tensors.
bool can_be_size_arithmetic(const jit::Node* node);
/// It packs the weights of a quantized layer.
bool is_prepack(const jit::Node* node);

/// Whether the node can be compiled, as far as its kind and constant arguments tell.
bool is_supported(const jit::Node* node);

Origin origin_of(const jit::Node* node);

/// Replaces every call by the callee's nodes.
void inline_calls(jit::Graph& graph);

}  // namespace afterglow::torchscript
