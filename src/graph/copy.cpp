#include "graph/copy.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"

namespace afterglow::graph {
namespace {

std::unordered_map<Value, Value> paired(const std::vector<Value>& keys,
                                        const std::vector<Value>& values) {
  ensure(keys.size() == values.size(), "every input has a value");
  std::unordered_map<Value, Value> pairs;
  for (size_t i = 0; i < keys.size(); ++i) pairs.emplace(keys[i], values[i]);
  return pairs;
}

}  // namespace

Graph frame_of(const Graph& graph) {
  Graph frame;
  for (const Expr& size : graph.sizes()) frame.share_sizes(size);
  for (const Condition& condition : graph.conditions()) frame.add_condition(condition);
  frame.set_writes(graph.writes());
  for (const Value input : graph.inputs()) {
    const auto add = input->known == Known::WithWeights ? &Graph::add_weight : &Graph::add_input;
    (frame.*add)(input->name, input.type());
  }
  return frame;
}

Value copy_constant(Value constant, Graph& into) {
  return constant.is(Op::Constant)
             ? into.add_constant(constant->data)
             : into.add_deferred(constant.type(), constant->fetch, constant->name);
}

std::vector<Value> copy_nodes(const Graph& from, const std::vector<Value>& wanted, Graph& into,
                              const std::function<bool(Value)>& is_cut,
                              const std::function<Value(Value)>& stand_in) {
  const auto is_replaced = [&](Value node) {
    return node.is(Op::Input) || (is_cut && is_cut(node));
  };
  const std::vector<Value> nodes = from.nodes();
  std::unordered_set<Value> needed(wanted.begin(), wanted.end());
  for (const Value node : nodes | std::views::reverse) {
    if (!needed.contains(node) || is_replaced(node)) continue;
    needed.insert(node->operands.begin(), node->operands.end());
  }

  std::unordered_map<Value, Value> copies;
  const auto copies_of = [&](std::vector<Value> values) {
    for (Value& value : values) value = copies.at(value);
    return values;
  };
  const auto copy = [&](Value node) {
    if (is_replaced(node)) return stand_in(node);
    if (is_constant(node)) return copy_constant(node, into);
    return into.add(node->op, copies_of(node->operands), node->attributes);
  };
  for (const Value node : nodes) {
    if (!needed.contains(node)) continue;
    into.set_origin(node->origin);
    copies.emplace(node, copy(node));
  }
  return copies_of(wanted);
}

Graph clone(const Graph& graph, const std::function<bool(Value)>& is_cut,
            const std::function<Value(Graph&, Value)>& stand_in) {
  Graph result = frame_of(graph);
  const auto given = paired(graph.inputs(), result.inputs());
  const auto replace = [&](Value node) {
    return node.is(Op::Input) ? given.at(node) : stand_in(result, node);
  };
  std::vector<Value> wanted = graph.outputs();
  for (const Value node : graph.nodes()) {
    if (node->is_kept) wanted.push_back(node);
  }
  std::vector<Value> copies = copy_nodes(graph, wanted, result, is_cut, replace);
  copies.resize(graph.outputs().size());
  for (const Value output : copies) result.add_output(output);
  return result;
}

}  // namespace afterglow::graph
