#include "frontend/onnx/blockers.h"

#include "frontend/onnx/element_types.h"
#include "frontend/onnx/operators.h"

namespace afterglow::onnx {
namespace {

std::string listed(const std::vector<Blocker>& blockers) {
  std::string text = "the ONNX model cannot be compiled:";
  for (const auto& [op, node, reason] : blockers)
    text += fmt::format("\n  - {} in {}: {}", op, node, reason);
  return text;
}

std::string type_problem(std::string_view name) {
  return fmt::format("the type {} is not supported", name);
}

/// Empty if there is none.
std::string problem_with(const NodeProto& node, const Opsets& opsets,
                         const std::map<std::string_view, int64_t>& foreign_tensors) {
  if (node.domain == "com.microsoft.nchwc")
    return "ONNX Runtime has optimized the model for one CPU, so use the original file";
  if (Operators::instance().find(node.qualified_type()) == nullptr)
    return "the operator is not implemented";
  if (const auto opset = opsets.find(""); node.domain.empty() && opset != opsets.end()) {
    if (opset->second > kNewestOpset)
      return fmt::format("opset {} is newer than {}, the newest known", opset->second,
                         kNewestOpset);
  }
  for (const std::string& input : node.inputs) {
    if (foreign_tensors.contains(input))
      return type_problem(element_type_name(foreign_tensors.at(input)));
  }
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.tensor && !attribute.tensor->fetch)
      return type_problem(element_type_name(attribute.tensor->element_type));
    if (attribute.name == "to" && attribute.integers.size() == 1 &&
        !dtype_of(attribute.integers[0]))
      return type_problem(element_type_name(attribute.integers[0]));
  }
  return "";
}

}  // namespace

void Blockers::add(Blocker blocker) {
  if (nodes_.emplace(blocker.op, blocker.node).second) all_.push_back(std::move(blocker));
}

void Blockers::require_none() const {
  if (!all_.empty()) throw BlockedError(all_);
}

BlockedError::BlockedError(std::vector<Blocker> found)
    : UnsupportedError(listed(found)), blockers(std::move(found)) {}

Survey::Survey(const ModelProto& model) {
  for (const ValueInfoProto& input : model.graph.inputs) {
    if (!input.containers.empty() || !dtype_of(input.element_type))
      blockers.add({"input", input.name, type_problem(input.type_name())});
  }
  std::vector<std::pair<const GraphProto*, const Opsets*>> graphs{{&model.graph, &model.opsets}};
  std::set<const FunctionProto*> called;
  for (size_t done = 0; done < graphs.size(); ++done) {
    const auto [graph, opsets] = graphs[done];
    std::map<std::string_view, int64_t> foreign_tensors;
    for (const TensorProto& tensor : graph->initializers) {
      if (!tensor.fetch) foreign_tensors.emplace(tensor.name, tensor.element_type);
    }
    for (const NodeProto& node : graph->nodes) {
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.graph) graphs.emplace_back(attribute.graph.get(), opsets);
      }
      if (const FunctionProto* function = model.function_for(node)) {
        if (called.insert(function).second) graphs.emplace_back(&function->body, &function->opsets);
      } else if (std::string reason = problem_with(node, *opsets, foreign_tensors);
                 !reason.empty()) {
        blockers.add({node.qualified_type(), node.label(), std::move(reason)});
      } else if (Operators::instance().find(node.qualified_type())->is_random) {
        is_random = true;
      }
    }
  }
  for (const ValueInfoProto& output : model.graph.outputs) {
    if (output.element_type != 0 && !dtype_of(output.element_type))
      blockers.add({"output", output.name, type_problem(output.type_name())});
  }
}

}  // namespace afterglow::onnx
