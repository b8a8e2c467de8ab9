#include "graph/compact.h"

#include <unordered_map>

#include "graph/copy.h"

namespace afterglow::graph {

size_t CompactGraph::Hash::operator()(const Attributes& attributes) const {
  constexpr size_t kMultiplier = 1000003;
  auto hash = static_cast<size_t>(attributes.fn) + attributes.symbol.age();
  for (const Expr& size : joined(attributes.shape, attributes.starts))
    hash = ((hash * kMultiplier) + static_cast<size_t>(size.constant_term())) ^ size.age();
  for (const int64_t axis : attributes.axes)
    hash = (hash * kMultiplier) + static_cast<size_t>(axis);
  return hash;
}

CompactGraph::CompactGraph(const Graph& graph) : sources_(frame_of(graph)) {
  std::unordered_map<Value, uint32_t> positions;
  for (const Value input : graph.inputs()) positions.emplace(input, positions.size());
  for (const Value node : graph.nodes()) {
    if (node.is(Op::Input)) continue;
    positions.emplace(node, positions.size());
    for (const Value operand : node->operands) operands_.push_back(positions.at(operand));
    if (is_constant(node)) sources_.add_output(copy_constant(node, sources_));
    entries_.push_back({node->op, static_cast<uint32_t>(node->operands.size()),
                        is_constant(node) ? nullptr : &*attributes_.insert(node->attributes).first,
                        node->origin});
  }
  for (const Value output : graph.outputs()) outputs_.push_back(positions.at(output));
}

Graph CompactGraph::expanded() const {
  Graph graph = frame_of(sources_);
  std::vector<Value> nodes = graph.inputs();
  auto constant = sources_.outputs().begin();
  auto position = operands_.begin();
  for (const Entry& entry : entries_) {
    std::vector<Value> operands(entry.operand_count);
    for (Value& operand : operands) operand = nodes[*position++];
    graph.set_origin(entry.origin);
    nodes.push_back(entry.attributes == nullptr
                        ? copy_constant(*constant++, graph)
                        : graph.add(entry.op, std::move(operands), *entry.attributes));
  }
  for (const uint32_t output : outputs_) graph.add_output(nodes[output]);
  return graph;
}

}  // namespace afterglow::graph
