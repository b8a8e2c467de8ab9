#include "frontend/torchscript/nodes.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <algorithm>
#include <set>

#include "base/format.h"
#include "frontend/aten/importer.h"

namespace afterglow::torchscript {
namespace {

using Kinds = std::set<std::string_view>;

bool holds_tensors(const c10::TypePtr& type) {
  return is_tensor_type(type) || (type->kind() != c10::TypeKind::ClassType &&
                                  std::ranges::any_of(type->containedTypes(), holds_tensors));
}

std::optional<c10::IValue> constant_argument(const jit::Node* node, const char* name) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  const std::optional<int> position =
      schema == nullptr ? std::nullopt : schema->argumentIndexWithName(name);
  return position ? jit::toIValue(node->input(*position)) : std::nullopt;
}

bool has_unsupported_arguments(const jit::Node* node) {
  const auto is = [&](const char* name, const c10::IValue& value) {
    return constant_argument(node, name) == value;
  };
  const bool is_random = node->isNondeterministic() && is("train", true) && !is("dropout", 0.0);
  return is_random || is("training", true) ||
         (kind_of(node) == "aten::embedding_bag" &&
          std::ranges::any_of(node->outputs().slice(1), &jit::Value::hasUses)) ||
         (kind_of(node) == "aten::where" && node->inputs().size() == 1);
}

/// Whether a value is worked out from sizes and constants alone.
bool is_known_early(const jit::Value* value, int depth = 32) {
  const jit::Node* node = value->node();
  if (!is_tensor_type(value->type()) || node->kind() == c10::prim::Constant ||
      kind_of(node) == "aten::_shape_as_tensor") {
    return true;
  }
  return depth > 0 && can_be_size_arithmetic(node) &&
         std::ranges::all_of(node->inputs(),
                             [&](const jit::Value* x) { return is_known_early(x, depth / 2); });
}

}  // namespace

bool is_tensor_type(const c10::TypePtr& type) { return type->kind() == c10::TypeKind::TensorType; }

bool makes_tensors(const jit::Node* node) {
  return std::ranges::any_of(node->outputs(), holds_tensors, &jit::Value::type);
}

bool is_type_query(const jit::Node* node) {
  static const Kinds kQueries = {"aten::__is__",
                                 "aten::__isnot__",
                                 "aten::dim",
                                 "aten::is_complex",
                                 "aten::is_floating_point",
                                 "aten::len",
                                 "aten::numel",
                                 "aten::size",
                                 "prim::device",
                                 "prim::dtype",
                                 "prim::is_cpu",
                                 "prim::is_cuda",
                                 "prim::is_nested",
                                 "prim::is_quantized",
                                 "prim::is_sparse",
                                 "prim::layout",
                                 "prim::shape",
                                 "aten::q_scale",
                                 "aten::q_zero_point",
                                 "aten::_shape_as_tensor"};
  return kQueries.contains(kind_of(node));
}

bool is_container_operation(const jit::Node* node) {
  static const Kinds kOperations = {
      "aten::__getitem__", "aten::_set_item", "aten::add",   "aten::add_",   "aten::append",
      "aten::extend",      "aten::insert",    "aten::items", "aten::keys",   "aten::list",
      "aten::pop",         "aten::reverse",   "aten::slice", "aten::values", "prim::TupleIndex"};
  if (!kOperations.contains(kind_of(node))) return false;
  const c10::TypeKind kind = node->input(0)->type()->kind();
  return kind == c10::TypeKind::ListType || kind == c10::TypeKind::TupleType ||
         kind == c10::TypeKind::DictType;
}

bool can_be_size_arithmetic(const jit::Node* node) {
  static const Kinds kOperations = {
      "aten::add",   "aten::add_", "aten::detach",    "aten::div",        "aten::floor_divide",
      "aten::mul",   "aten::mul_", "aten::remainder", "aten::neg",        "aten::sub",
      "aten::sub_",  "aten::rsub", "aten::pow",       "aten::reciprocal", "aten::to",
      "aten::floor", "aten::ceil", "aten::select",    "aten::tensor",     "prim::NumToTensor"};
  return kOperations.contains(kind_of(node));
}

bool is_prepack(const jit::Node* node) {
  static const Kinds kPrepacks = {"quantized::conv_prepack", "quantized::conv2d_prepack",
                                  "quantized::conv3d_prepack", "quantized::linear_prepack"};
  return kPrepacks.contains(kind_of(node));
}

bool is_supported(const jit::Node* node) {
  static const Kinds kStructural = {"prim::Constant",    "prim::ConstantChunk", "prim::FusedConcat",
                                    "prim::GetAttr",     "prim::ListConstruct", "prim::ListUnpack",
                                    "prim::NumToTensor", "aten::floordiv"};
  const std::string_view kind = kind_of(node);
  if (kStructural.contains(kind) || kind.starts_with("glow::") || is_type_query(node) ||
      is_prepack(node))
    return true;
  if (kind == "aten::Int" || kind == "aten::ScalarImplicit") return is_known_early(node->input(0));
  const bool writes = node->maybeSchema() != nullptr && node->schema().is_mutable();
  if (is_container_operation(node)) return !writes;
  return aten::is_defined(kind) && !has_unsupported_arguments(node) &&
         (!writes || makes_tensors(node));
}

Origin origin_of(const jit::Node* node) {
  Origin origin{.op = std::string(kind_of(node))};
  if (const auto stack = node->callstack()) {
    for (const auto& [function, range, module] : (*stack)->vec()) {
      if (module) origin.layer += (origin.layer.empty() ? "" : ".") + module->instance_name();
    }
  }
  if (const auto place = node->sourceRange().file_line_col()) {
    origin.source = fmt::format("{}:{}", std::get<0>(*place), std::get<1>(*place));
  }
  return origin;
}

void inline_calls(jit::Graph& graph) {
  // While a module is being loaded the optimiser is off, and then only one level is inlined.
  const jit::GraphOptimizerEnabledGuard optimizer_on(true);
  jit::Inline(graph);
}

}  // namespace afterglow::torchscript
