#include "frontend/torchscript/fuser.h"

#include <torch/csrc/jit/passes/pass_manager.h>
#include <torch/csrc/jit/passes/remove_mutation.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <ranges>
#include <unordered_set>

#include "base/format.h"
#include "frontend/torchscript/partition.h"

namespace afterglow::torchscript {
namespace {

using jit::Node;
using jit::Value;

std::vector<Node*> nodes_of(jit::Graph& graph) {
  return {graph.nodes().begin(), graph.nodes().end()};
}

bool may_lose_its_mutation(Node* node) {
  if (kind_of(node) == "aten::masked_fill_") return false;  // programs look for this kind
  // Out of place, `half += float` would change the dtype.
  std::set<c10::ScalarType> dtypes;
  for (const Value* input : node->inputs()) {
    const auto tensor = input->type()->cast<c10::TensorType>();
    if (!tensor || tensor->dim() == size_t{0}) continue;
    if (const auto dtype = tensor->scalarType()) dtypes.insert(*dtype);
  }
  return dtypes.size() <= 1;
}

/// A group returns copies. That shows only for a view whose memory something writes to.
bool is_written_view(const Node* node, const jit::AliasDb& aliases) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (schema == nullptr || schema->is_mutable() || schema->arguments().empty() ||
      is_container_operation(node))
    return false;
  return schema->arguments()[0].alias_info() != nullptr && makes_tensors(node) &&
         aliases.hasWriters(node);
}

/// Nodes are known by their first result's number, which unlike their address is never reused.
using NodeSet = std::unordered_set<size_t>;

bool contains(const NodeSet& set, const Node* node) {
  return !node->outputs().empty() && set.contains(node->output(0)->unique());
}

/// Whether strides decide what `node` does, as they decide if a write reaches through a reshape.
bool depends_on_strides(const Node* node, const jit::AliasDb& aliases) {
  static const std::set<std::string_view> kViewOrCopy = {
      "aten::contiguous", "aten::flatten", "aten::ravel", "aten::reshape", "aten::reshape_as"};
  const std::string_view kind = kind_of(node);
  return kind.starts_with("aten::as_strided") || kind == "aten::stride" ||
         kind == "aten::storage_offset" || (kViewOrCopy.contains(kind) && aliases.hasWriters(node));
}

/// Groups return contiguous tensors where PyTorch might not, so whatever leads up to such a node
/// stays with PyTorch. Returns whether `block` has any.
bool find_stride_sources(jit::Block* block, const jit::AliasDb& aliases, bool all,
                         NodeSet& sources) {
  const auto add_producers = [&](const Node* node) {
    for (const Value* input : node->inputs()) sources.insert(input->node()->output(0)->unique());
  };
  bool found = false;
  if (all) add_producers(block->return_node());
  for (Node* node : block->nodes().reverse()) {
    bool matters = contains(sources, node) || depends_on_strides(node, aliases);
    for (jit::Block* inner : node->blocks())
      matters = find_stride_sources(inner, aliases, matters, sources) || matters;
    if (matters) add_producers(node);
    found = found || matters;
  }
  return found;
}

NodeSet outside_index_window(jit::Graph& graph, const FuserOptions& options) {
  NodeSet outside;
  int64_t index = 0;
  for (const Node* node : graph.nodes()) {
    if (options.print_node_indices) std::cout << "index: " << index << '\n' << *node << std::flush;
    const bool is_inside =
        index >= options.start_index && (options.end_index < 0 || index < options.end_index);
    if (!is_inside && !node->outputs().empty()) outside.insert(node->output(0)->unique());
    ++index;
  }
  return outside;
}

/// Puts the nodes of existing groups back into the graph, so that they can merge anew.
NodeSet dissolve_groups(jit::Graph& graph, std::string_view kind) {
  NodeSet former_members;
  for (Node* group : nodes_of(graph)) {
    if (kind_of(group) != kind) continue;
    const jit::WithInsertPoint here(group);
    const Node* before = group->prev();
    const std::vector<Value*> results =
        jit::insertGraph(graph, *group->g(c10::attr::Subgraph), group->inputs());
    for (const Node* node = before->next(); node != group; node = node->next())
      former_members.insert(node->output(0)->unique());
    for (size_t i = 0; i < results.size(); ++i) group->output(i)->replaceAllUsesWith(results[i]);
    group->destroy();
  }
  return former_members;
}

/// Replaces `nodes` by one group at the end of the graph.
void make_group(jit::Graph& graph, const std::vector<Node*>& nodes) {
  Node* group = graph.appendNode(
      graph.createWithSubgraph(c10::Symbol::fromQualString(std::string(kFusionGroup))));
  jit::Graph& inner = *group->g(c10::attr::Subgraph);
  std::unordered_map<const Value*, Value*> copies;
  const auto copy_of = [&](Value* value) {
    Value*& copy = copies[value];
    if (copy != nullptr) return copy;
    if (value->node()->kind() == c10::prim::Constant) {
      return copy = inner.appendNode(inner.createClone(value->node(), {}))->output();
    }
    group->addInput(value);
    return copy = inner.addInput()->copyMetadata(value);
  };
  const std::unordered_set<const Node*> members(nodes.begin(), nodes.end());
  for (Node* node : nodes) {
    Node* clone = inner.appendNode(inner.createClone(node, copy_of));
    for (Value* result : node->outputs()) {
      copies[result] = clone->output(result->offset());
      for (const jit::Use& use : jit::use_list(result->uses())) {
        if (members.contains(use.user)) continue;
        if (inner.outputs().empty() || inner.outputs().back() != copies[result]) {
          inner.registerOutput(copies[result]);
          group->addOutput()->copyMetadata(result);
        }
        use.user->replaceInput(use.offset, group->outputs().back());
      }
    }
  }
  for (Node* node : std::views::reverse(nodes)) node->destroy();
}

void print_inventory(const std::vector<Part>& parts) {
  std::map<std::string_view, std::array<int, 3>> counts;
  for (const Part& part : parts) {
    for (const Node* node : part.nodes) {
      auto& [all, supported, fused] = counts[kind_of(node)];
      ++all;
      supported += is_supported(node) ? 1 : 0;
      fused += part.is_group ? 1 : 0;
    }
  }
  for (const auto& [kind, n] : counts)
    fmt::print(stderr, "{}: count {}, supported {}, fused {}\n", kind, n[0], n[1], n[2]);
}

const jit::GraphPassNameType kPass = jit::registerPostPass([](std::shared_ptr<jit::Graph>& graph) {
  if (const Settings settings = current_settings(); settings.fusion_pass)
    fuse(graph, settings.fuser);
});

}  // namespace

void fuse(std::shared_ptr<jit::Graph>& graph, const FuserOptions& options,
          const std::optional<std::set<std::string>>& kinds) {
  const auto is_blocked = [&](const Node* node) {
    return options.blocklist.contains(std::string(kind_of(node)));
  };
  // The legacy executor's own fuser has just taken any nodes whose device it could not infer.
  dissolve_groups(*graph, "prim::FusionGroup");
  if (options.remove_mutation) {
    jit::RemoveTensorMutation(
        graph, [&](Node* node) { return !is_blocked(node) && may_lose_its_mutation(node); });
  }
  const NodeSet outside = outside_index_window(*graph, options);
  inline_calls(*graph);
  const NodeSet former_members = dissolve_groups(*graph, kFusionGroup);
  const NodeFilter is_allowed = [&](const Node* node) {
    return !is_blocked(node) && !contains(outside, node);
  };
  fuse_known_patterns(*graph, is_allowed);

  const jit::AliasDb aliases(graph);
  NodeSet stride_sources;
  find_stride_sources(graph->block(), aliases, false, stride_sources);
  const auto is_fusible = [&](const Node* node) {
    if (node->kind() == c10::prim::GetAttr || contains(former_members, node)) return true;
    return !node->outputs().empty() && is_allowed(node) && !contains(stride_sources, node) &&
           !is_written_view(node, aliases) &&
           (kinds ? kinds->contains(std::string(kind_of(node))) : is_supported(node));
  };
  const std::vector<Part> parts = partition(*graph, aliases, is_fusible, options);
  if (options.dump_operator_inventory) print_inventory(parts);

  for (const Part& part : parts) {
    if (part.is_group) {
      make_group(*graph, part.nodes);
    } else {
      for (Node* node : part.nodes) node->moveBefore(graph->return_node());
    }
  }
  undo_rewrites(*graph);
  for (Node* node : nodes_of(*graph)) {
    if (node->kind() == c10::prim::Constant && !node->hasUses()) node->destroy();
  }
}

void unfuse(jit::Graph& graph) {
  inline_calls(graph);
  dissolve_groups(graph, kFusionGroup);
  undo_rewrites(graph);
}

}  // namespace afterglow::torchscript
