// Every tensor is row-major, so a layout is a transpose. Each rule here turns op(transpose(x)) into
// transpose(op(x)): the operation then runs in the order in which x lies in memory.
#include <algorithm>

#include "passes/passes.h"
#include "passes/rules.h"

namespace afterglow::passes {

using namespace graph;

namespace {

/// The operand whose layout `node` should adopt: the first computed one that is not broadcast.
/// Transposes play no part in the choice, so sinking one cannot be undone by the next rewrite.
Value leading_operand(Value node) {
  Value leader;
  for (const Value operand : node->operands) {
    if (operand.rank() == 0 || (node.is(Op::Map) && operand.shape() != node.shape())) continue;
    const Value source = operand.is(Op::Transpose) ? operand.operand(0) : operand;
    if (category(source->op) != Category::Source && !source.is(Op::Broadcast)) return operand;
    if (!leader) leader = operand;
  }
  return leader;
}

bool commutes_with_transpose(Op op) {
  switch (op) {
    case Op::Map:
    case Op::Convert:
    case Op::Slice:
    case Op::Pad:
    case Op::Concat:
    case Op::ReduceSum:
    case Op::ReduceProd:
    case Op::ReduceMax:
    case Op::ReduceMin: return true;
    default: return false;
  }
}

Value sink_through_axiswise(Value node) {
  if (!commutes_with_transpose(node->op)) return {};
  const Value leader = leading_operand(node);
  if (!leader || !leader.is(Op::Transpose)) return {};
  const Ints& permutation = leader->attributes.axes;
  const Ints undo = inverse_permutation(permutation);

  std::vector<Value> operands = node->operands;
  for (Value& operand : operands) {
    if (operand.rank() > 0) operand = transpose(operand, undo);
  }
  Attributes attributes = node->attributes;
  const auto permute = [&](auto& per_axis) {
    if (!per_axis.empty()) per_axis = pick(per_axis, undo);
  };
  permute(attributes.shape);
  permute(attributes.starts);
  permute(attributes.steps);
  attributes.axes = pick(permutation, attributes.axes);
  std::ranges::sort(attributes.axes);
  return transpose(node.graph().add(node->op, std::move(operands), std::move(attributes)),
                   permutation);
}

/// A reshape commutes with a transpose if the axes that it merges are neighbours in memory too.
Value sink_through_reshape(Value node) {
  if (!node.is(Op::Reshape) || !node.operand(0).is(Op::Transpose)) return {};
  if (numel(node.shape()) == 0) return {};
  const Value transposed = node.operand(0);
  const Value source = transposed.operand(0);
  const Ints& source_axis = transposed->attributes.axes;

  std::vector<ReshapeGroup> groups = reshape_groups(transposed.shape(), node.shape());
  std::ranges::sort(groups, {}, [&](const ReshapeGroup& g) { return source_axis[g.from[0]]; });
  Ints visited;
  Ints moved;  // the result's axes in memory order
  for (const ReshapeGroup& group : groups) {
    visited = joined(visited, pick(source_axis, group.from));
    moved = joined(moved, group.to);
  }
  if (!std::ranges::is_sorted(visited)) return {};

  // Axes of size 1 stay where they are.
  Ints order = axis_range(0, node.rank());
  auto next = moved.begin();
  for (int64_t& axis : order) {
    if (node.size(axis) != 1) axis = *next++;
  }
  return transpose(reshape(source, pick(node.shape(), order)), inverse_permutation(order));
}

}  // namespace

void propagate_layouts(Graph& graph) {
  apply_rules(graph, {merge_views, sink_through_axiswise, sink_through_reshape, simplify_update});
}

}  // namespace afterglow::passes
