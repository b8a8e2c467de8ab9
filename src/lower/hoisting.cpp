#include "lower/hoisting.h"

#include <algorithm>
#include <unordered_set>

#include "graph/copy.h"

namespace afterglow::lower {

using namespace graph;

static bool is_large_constant(Value node) { return is_constant(node) && !is_small_constant(node); }

std::vector<Value> hoistable(const Graph& graph, Known when) {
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

Hoisted hoist(const Graph& graph, const std::vector<Value>& results, Known when) {
  Hoisted hoisted;
  const auto is_source = [&](Value node) {
    return when == Known::WhenCompiled && is_large_constant(node);
  };
  const auto as_input = [&](Value node) {
    hoisted.sources.push_back(node);
    return hoisted.graph.add_input(node->name, node.type());
  };
  for (const Value result : copy_nodes(graph, results, hoisted.graph, is_source, as_input))
    hoisted.graph.add_output(result);
  return hoisted;
}

}  // namespace afterglow::lower
