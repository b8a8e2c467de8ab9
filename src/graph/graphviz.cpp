#include <unordered_map>

#include "base/format.h"
#include "graph/text.h"

namespace afterglow::graph {

std::string to_dot(const Graph& graph) {
  std::string text = "digraph {\n  node [shape=box]\n";
  std::unordered_map<Value, size_t> numbers;
  for (const Value node : graph.nodes()) {
    const size_t number = numbers.size();
    numbers.emplace(node, number);
    const std::string& detail = node.is(Op::Input) ? node->name : node->origin->layer;
    text += fmt::format("  n{} [label={:?}]\n", number,
                        fmt::format("{} {}\n{}", name_of(node), detail, node.type()));
    for (const Value operand : node->operands)
      text += fmt::format("  n{} -> n{}\n", numbers.at(operand), number);
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    text += fmt::format("  n{} -> output{}\n", numbers.at(graph.outputs()[i]), i);
  }
  return text + "}\n";
}

}  // namespace afterglow::graph
