// Two programs on the same inputs are equal if rewriting both makes their results the same nodes.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rules.h"

namespace afterglow::passes {

using namespace graph;

namespace {

/// The number that fills all of `value`.
std::optional<double> filling(Value value) {
  while (is_view(value)) value = value.operand(0);
  if (!is_small_constant(value) || value->data.numel() == 0) return std::nullopt;
  const std::vector<double> values = value->data.values<double>();
  const bool is_even = std::ranges::count(values, values[0]) == std::ssize(values);
  return is_even ? std::optional(values[0]) : std::nullopt;
}

/// A mask that hides nothing is the usual difference between the paths for one token and for many.
Value remove_idle_mask(Value node) {
  const auto only = [&](size_t operand) { return broadcast(node.operand(operand), node.shape()); };
  if (node.is(Fn::Add) && filling(node.operand(0)) == 0) return only(1);
  if (node.is(Fn::Add) && filling(node.operand(1)) == 0) return only(0);
  if (node.is(Fn::Select)) {
    const std::optional<double> condition = filling(node.operand(0));
    return condition ? only(*condition != 0 ? 1 : 2) : Value();
  }
  if (node.is(Op::Attention) && node->operands.size() == 6 && filling(node.operand(5)) == 0)
    return with_operands(node, trimmed(node->operands, 0, 1));
  return {};
}

/// Such a mask is often a corner of a large buffer, which folding leaves alone.
Value fold_corner(Value node) {
  if (!node.is(Op::Slice) || node->known != Known::WhenCompiled || !is_small(node.type()) ||
      !node.operand(0).is(Op::Constant))
    return {};
  const Attributes& a = node->attributes;
  return node.graph().add_constant(
      node.operand(0)->data.sliced(to_ints(a.starts), a.steps, to_ints(a.shape)).clone());
}

}  // namespace

bool has_equal_halves(Graph graph) {
  for (size_t nodes = 0; nodes != graph.nodes().size();) {
    nodes = graph.nodes().size();
    simplify(graph);
    apply_rules(graph, {fold_corner, remove_idle_mask});
    fold_constants(graph);
    eliminate_common_subexpressions(graph);
  }
  const std::span outputs(graph.outputs());
  return std::ranges::equal(outputs.first(outputs.size() / 2), outputs.subspan(outputs.size() / 2));
}

}  // namespace afterglow::passes
