#include "passes/hoisting.h"

#include <unordered_map>
#include <unordered_set>

#include "passes/passes.h"
#include <ranges>
#include <algorithm>

namespace afterglow::passes {
namespace {

using namespace graph;

bool is_large_constant(Value node) {
  return node.is(Op::Constant) && node->data.numel() > kMostFoldedElements;
}

std::vector<Value> find_results(const Graph& graph, Known when) {
  std::vector<Value> results;
  std::unordered_set<Value> seen;
  const auto need = [&](Value value) {
    if (value->known != when) return;
    while (value.is(Op::Reshape) || value.is(Op::Broadcast)) value = value.operand(0);  // are free
    const bool takes_work = !value->operands.empty() || is_large_constant(value);
    if (takes_work && numel(value.shape()) != 0 && seen.insert(value).second) {
      results.push_back(value);
    }
  };
  for (const Value node : graph.nodes()) {
    if (node->known > when) std::ranges::for_each(node->operands, need);
  }
  std::ranges::for_each(graph.outputs(), need);
  return results;
}

}  // namespace

Hoisted hoist(const Graph& graph, Known when) {
  Hoisted hoisted{.results = find_results(graph, when)};
  const std::vector<Value> nodes = graph.nodes();
  std::unordered_set<Value> needed(hoisted.results.begin(), hoisted.results.end());
  for (const Value node : nodes | std::views::reverse) {
    if (needed.contains(node)) needed.insert(node->operands.begin(), node->operands.end());
  }

  std::unordered_map<Value, Value> copies;
  for (const Value node : nodes) {
    if (!needed.contains(node)) continue;
    hoisted.graph.set_origin(node->origin);
    if (node.is(Op::Input) || (when == Known::WhenCompiled && is_large_constant(node))) {
      hoisted.sources.push_back(node);
      copies[node] = hoisted.graph.add_input(node->name, node.type());
    } else if (node.is(Op::Constant)) {
      copies[node] = hoisted.graph.add_constant(node->data);
    } else {
      std::vector<Value> operands = node->operands;
      for (Value& operand : operands) operand = copies.at(operand);
      copies[node] = hoisted.graph.add(node->op, std::move(operands), node->attributes);
    }
  }
  for (const Value result : hoisted.results) hoisted.graph.add_output(copies.at(result));
  return hoisted;
}

}  // namespace afterglow::passes
