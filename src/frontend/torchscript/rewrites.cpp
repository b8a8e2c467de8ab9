#include "frontend/torchscript/rewrites.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/irparser.h>
#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <algorithm>
#include <array>

#include "base/format.h"

namespace afterglow::torchscript {
namespace {

using jit::Node;
using jit::Value;
namespace prim = c10::prim;

c10::Symbol symbol(std::string_view name) { return c10::Symbol::fromQualString(std::string(name)); }

struct Pair {
  std::string_view plain;
  std::string_view fused;
};

constexpr std::string_view kFusedLinear = "glow::fused_linear";
constexpr auto kJoins =
    std::to_array<Pair>({{"aten::cat", "prim::FusedConcat"}, {"aten::stack", "glow::fused_stack"}});
constexpr auto kLayers =
    std::to_array<Pair>({{"quantized::conv2d", "glow::unpacked_quantized_conv2d"},
                         {"quantized::conv3d", "glow::unpacked_quantized_conv3d"},
                         {"quantized::linear", "glow::unpacked_quantized_linear"}});

constexpr const char* kBranchedLinear = R"(
graph(%input : Tensor, %weight : Tensor, %bias : Tensor, %rank : int, %alpha : Scalar):
  %one : int = prim::Constant[value=1]()
  %dim : int = aten::dim(%input)
  %is_matrix : bool = aten::eq(%dim, %rank)
  %turned : Tensor = aten::t(%weight)
  %result : Tensor = prim::If(%is_matrix)
    block0():
      %product : Tensor = aten::mm(%input, %turned)
      %sum : Tensor = aten::add(%bias, %product, %one)
      -> (%sum)
    block1():
      %batched : Tensor = aten::matmul(%input, %turned)
      %biased : Tensor = aten::add_(%batched, %bias, %alpha)
      -> (%biased)
  return (%result))";

/// The node that makes `value`, if it is of this kind and has this many inputs.
Node* made_by(Value* value, std::string_view kind, size_t inputs) {
  Node* node = value->node();
  return kind_of(node) == kind && node->inputs().size() == inputs ? node : nullptr;
}

/// Puts `value` in the place of `old`, and removes what only `old` needed among `parts`.
void replace(Node* old, Value* value, std::initializer_list<Node*> parts = {}) {
  old->output()->replaceAllUsesWith(value);
  old->destroy();
  for (Node* part : parts) {
    if (!part->hasUses()) part->destroy();
  }
}

Node* insert_like(Node* old, std::string_view kind, c10::ArrayRef<Value*> inputs) {
  Node* node = old->owningGraph()->create(symbol(kind), inputs)->insertBefore(old);
  node->copyMetadata(old)->output()->setType(old->output()->type());
  return node;
}

void fuse_join(Node* node, std::string_view fused, const NodeFilter& allowed) {
  if (node->inputs().size() != 2) return;
  Node* list = node->input(0)->node();
  const std::optional<c10::IValue> dim = jit::toIValue(node->input(1));
  // With a second use, the list might be changed.
  if (list->kind() != prim::ListConstruct || !allowed(list) || list->inputs().empty() ||
      list->output()->uses().size() != 1 || !dim || !dim->isInt()) {
    return;
  }
  replace(node,
          insert_like(node, fused, list->inputs())->i_(c10::attr::dim, dim->toInt())->output(),
          {list});
}

void fuse_layer(Node* node, std::string_view fused, const NodeFilter& allowed) {
  Node* prepack = node->input(1)->node();
  if (node->inputs().size() != 4 || !is_prepack(prepack) || !allowed(prepack)) return;
  const auto inputs =
      joined(joined({node->input(0)}, prepack->inputs().vec()), node->inputs().slice(2).vec());
  replace(node, insert_like(node, fused, inputs)->output(), {prepack});
}

void skip_round_trip(Node* node, const NodeFilter& allowed) {
  Node* boxed = made_by(node->input(0), "prim::NumToTensor", 1);
  const auto writes = [](const jit::Use& use) {
    return use.user->maybeSchema() == nullptr || use.user->schema().is_mutable();
  };
  if (boxed != nullptr && allowed(boxed) && boxed->input()->type() == c10::IntType::get() &&
      std::ranges::none_of(boxed->output()->uses(), writes)) {
    replace(node, boxed->input(), {boxed});
  }
}

/// The weight in `kind(input, t(weight))`, or null.
Value* weight_of(Value* product, std::string_view kind, const Value* input) {
  const Node* node = made_by(product, kind, 2);
  Node* turned =
      node != nullptr && node->input(0) == input ? made_by(node->input(1), "aten::t", 1) : nullptr;
  return turned == nullptr ? nullptr : turned->input();
}

void fuse_linear(Node* branch, const NodeFilter& allowed) {
  if (branch->kind() != prim::If || branch->outputs().size() != 1) return;
  Node* test = made_by(branch->input(), "aten::eq", 2);
  Node* dim = test == nullptr ? nullptr : made_by(test->input(0), "aten::dim", 1);
  Node* sum = made_by(branch->blocks()[0]->outputs()[0], "aten::add", 3);
  Node* biased = made_by(branch->blocks()[1]->outputs()[0], "aten::add_", 3);
  if (dim == nullptr || sum == nullptr || biased == nullptr) return;

  Value* input = dim->input();
  Value* weight = weight_of(sum->input(1), "aten::mm", input);
  Value* bias = sum->input(0);
  if (weight == nullptr || weight != weight_of(biased->input(0), "aten::matmul", input) ||
      bias != biased->input(1) || jit::toIValue(sum->input(2)) != c10::IValue(1)) {
    return;
  }
  // The branches may hold nothing else, and the pattern's inputs come from outside them.
  std::vector<Node*> parts{test, dim};
  for (jit::Block* block : branch->blocks()) {
    for (Node* node : block->nodes()) {
      if (node->kind() == prim::Constant) continue;
      const bool is_used = node->outputs().size() == 1 && node->hasUses() &&
                           (node == biased || !node->hasSideEffects());
      if (!is_used || node->output() == weight || node->output() == bias) return;
      parts.push_back(node);
    }
  }
  if (parts.size() > 8 || !allowed(branch) || !std::ranges::all_of(parts, allowed)) return;
  Value* alpha = biased->input(2);
  if (alpha->node()->owningBlock() == branch->blocks()[1]) alpha->node()->moveBefore(branch);
  replace(branch,
          insert_like(branch, kFusedLinear, {input, weight, bias, test->input(1), alpha})->output(),
          {test, dim});
}

void undo(Node* node) {
  jit::Graph& graph = *node->owningGraph();
  const jit::WithInsertPoint here(node);
  const std::string_view kind = kind_of(node);
  const c10::ArrayRef<Value*> inputs = node->inputs();
  if (const auto* join = std::ranges::find(kJoins, kind, &Pair::fused); join != kJoins.end()) {
    Value* list = graph.insertNode(graph.createList(c10::TensorType::get(), inputs))->output();
    replace(node,
            insert_like(node, join->plain, {list, graph.insertConstant(node->i(c10::attr::dim))})
                ->output());
  } else if (const auto* layer = std::ranges::find(kLayers, kind, &Pair::fused);
             layer != kLayers.end()) {
    const c10::ArrayRef<Value*> unpacked = inputs.slice(1, inputs.size() - 3);
    Value* packed = graph.insert(symbol(fmt::format("{}_prepack", layer->plain)),
                                 std::vector<jit::NamedValue>(unpacked.begin(), unpacked.end()));
    replace(node, insert_like(node, layer->plain,
                              {inputs[0], packed, inputs[inputs.size() - 2], inputs.back()})
                      ->output());
  } else if (kind == kFusedLinear) {
    jit::Graph pattern;
    jit::parseIR(kBranchedLinear, &pattern);
    replace(node, jit::insertGraph(graph, pattern, inputs).at(0));
  }
}

/// `visit` may destroy its node, and any before it.
void for_each_node(jit::Block* block, const std::function<void(Node*)>& visit) {
  for (Node* node : std::vector<Node*>(block->nodes().begin(), block->nodes().end())) visit(node);
}

/// Lets a graph run after `fuse_known_patterns` alone.
jit::Operation run_undone(const Node* node) {
  const auto graph = std::make_shared<jit::Graph>();
  const auto as_input = [&](Value* value) { return graph->addInput()->copyMetadata(value); };
  graph->registerOutput(
      graph->insertNode(graph->createClone(const_cast<Node*>(node), as_input))->output());
  undo_rewrites(*graph);
  return
      [code = jit::Code(graph, "")](jit::Stack& stack) { jit::InterpreterState(code).run(stack); };
}

const bool kOperatorsDefined = [] {
  for (const std::string_view kind :
       {kFusedLinear, kJoins[1].fused, kLayers[0].fused, kLayers[1].fused, kLayers[2].fused}) {
    jit::registerOperator(
        jit::Operator(symbol(kind), run_undone, c10::AliasAnalysisKind::PURE_FUNCTION));
  }
  return true;
}();

}  // namespace

void fuse_branched_linear(jit::Graph& graph, const NodeFilter& allowed) {
  for_each_node(graph.block(), [&](Node* node) { fuse_linear(node, allowed); });
}

void fuse_known_patterns(jit::Graph& graph, const NodeFilter& allowed) {
  fuse_branched_linear(graph, allowed);
  for_each_node(graph.block(), [&](Node* node) {
    if (!allowed(node)) return;
    const std::string_view kind = kind_of(node);
    if (const auto* join = std::ranges::find(kJoins, kind, &Pair::plain); join != kJoins.end()) {
      fuse_join(node, join->fused, allowed);
    } else if (const auto* layer = std::ranges::find(kLayers, kind, &Pair::plain);
               layer != kLayers.end()) {
      fuse_layer(node, layer->fused, allowed);
    } else if (kind == "aten::Int") {
      skip_round_trip(node, allowed);
    }
  });
}

void undo_rewrites(jit::Graph& graph) { for_each_node(graph.block(), undo); }

void remove_exceptions(jit::Block* block) {
  for_each_node(block, [](Node* node) {
    std::ranges::for_each(node->blocks(), remove_exceptions);
    if (node->kind() == prim::RaiseException) node->destroy();
  });
}

}  // namespace afterglow::torchscript
