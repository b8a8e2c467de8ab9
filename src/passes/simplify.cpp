#include <algorithm>

#include "graph/products.h"
#include "graph/updates.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace afterglow::passes {

using namespace graph;

namespace {

bool is_empty(Value value) { return numel(value.shape()) == 0; }

Value replace_empty_result(Value node) {
  const Category kind = category(node->op);
  if (!is_empty(node) || kind == Category::Source || kind == Category::Control) return {};
  if (std::ranges::all_of(node.shape(), &Expr::is_constant)) {
    return node.graph().add_constant(Array(node.dtype(), to_ints(node.shape())));
  }
  return node.is(Op::Broadcast) ? Value() : full(node.graph(), node.type(), 0);
}

Value skip_empty_operands(Value node) {
  if (is_empty(node) || category(node->op) == Category::Control ||
      std::ranges::none_of(node->operands, is_empty))
    return {};
  const auto filled = [&](Scalar value) { return full(node.graph(), node.type(), value); };
  switch (node->op) {
    case Op::Concat: {
      std::vector<Value> parts = node->operands;
      std::erase_if(parts, is_empty);
      return concat(std::move(parts), node->attributes.axes[0]);
    }
    case Op::Pad: return broadcast(node.operand(1), node.shape());
    case Op::Gather: return {};  // every index is out of range, which the call reports
    case Op::Update:
    case Op::Scatter:
    case Op::ScatterAdd:
    case Op::ScatterMul:
    case Op::ScatterMax:
    case Op::ScatterMin: return node.operand(0);
    case Op::ReduceProd:
    case Op::ReduceMax:
    case Op::ReduceMin:
    case Op::MaxPool: return filled(identity_of(combiner(node->op), node.dtype()));
    case Op::Attention:
    case Op::PartialAttention: return is_empty(node.operand(2)) ? filled(0) : Value();
    default: return filled(0);  // a sum of nothing
  }
}

/// f(broadcast(x)) computes each element many times, and broadcast(f(x)) once.
Value broadcast_last(Value node) {
  if (!node.is(Op::Map) && !node.is(Op::Convert)) return {};
  std::vector<Value> operands = node->operands;
  for (Value& operand : operands) {
    if (operand.is(Op::Broadcast)) operand = operand.operand(0);
  }
  if (operands == node->operands) return {};
  return broadcast(with_operands(node, std::move(operands)), node.shape());
}

Value transpose_before_broadcast(Value node) {
  if (!node.is(Op::Transpose) || !node.operand(0).is(Op::Broadcast)) return {};
  return broadcast(transpose(node.operand(0).operand(0), node->attributes.axes), node.shape());
}

/// Widening a 16-bit float and rounding it again changes nothing.
Value remove_round_trip(Value node) {
  if (!node.is(Op::Convert) || !is_half(node.dtype()) || !node.operand(0).is(Op::Convert))
    return {};
  const Value wide = node.operand(0);
  return wide.dtype() == DType::F32 && wide.operand(0).dtype() == node.dtype() ? wide.operand(0)
                                                                               : Value();
}

/// x * 1 and x / 1. Not x + 0 for floats, which turns -0 into 0.
Value remove_neutral_arithmetic(Value node) {
  const bool scales = node.is(Fn::Mul) || node.is(Fn::Div);
  const bool shifts = (node.is(Fn::Add) || node.is(Fn::Sub)) && is_integer(node.dtype());
  if (!scales && !shifts) return {};
  const std::optional<Scalar> number = as_scalar(node.operand(1));
  if (!number || number->to_double() != (scales ? 1 : 0)) return {};
  return reshape(node.operand(0), node.shape());
}

Value remove_trivial_reduction(Value node) {
  if (!is_reduction(node) || node.type() != node.operand(0).type()) return {};
  return node.is(Op::ReduceSum) ? node.operand(0) + 0 : node.operand(0);  // a sum is never -0
}

/// A column of a table of indices is the vector that it was made from. Other concatenations are
/// left to placement, which writes their parts in place.
Value part_of_joined_indices(Value node) {
  if (!node.is(Op::Slice) || !node.operand(0).is(Op::Concat) || node.dtype() != DType::I64)
    return {};
  const int64_t axis = node.operand(0)->attributes.axes[0];
  Attributes a = node->attributes;
  for (const Value part : node.operand(0)->operands) {
    if (a.starts[axis] == 0 && a.shape[axis] == part.size(axis) && a.steps[axis] == 1)
      return node.graph().add(Op::Slice, {part}, std::move(a));
    a.starts[axis] += -part.size(axis);
  }
  return {};
}

/// Only weights on the right are packed ahead of the call.
Value picked_matrices_last(Value node) {
  if (!node.is(Op::MatMul) || node.size(-1) != 1) return {};
  const std::optional<PickedMatrices> weights = as_picked_matrices(node.operand(0));
  if (!weights || as_picked_matrices(node.operand(1))) return {};
  const Value row = swap_axes(node.operand(1), node.rank() - 2, node.rank() - 1);
  return reshape(matmul(row, gather(swap_axes(weights->all, 1, 2), {weights->choices})),
                 node.shape());
}

}  // namespace

Value merge_views(Value node) {
  if (!is_view(node)) return {};
  const Value x = node.operand(0);
  const Attributes& outer = node->attributes;
  if (node.is(Op::Transpose)) {
    if (x.is(Op::Transpose)) return transpose(x.operand(0), pick(x->attributes.axes, outer.axes));
    Ints moved = outer.axes;
    std::erase_if(moved, [&](int64_t axis) { return x.size(axis) == 1; });
    return std::ranges::is_sorted(moved) ? reshape(x, node.shape()) : Value();
  }
  if (node.is(Op::Slice)) {
    if (!x.is(Op::Slice)) return {};
    return node.graph().add(Op::Slice, {x.operand(0)}, nested_slice(x->attributes, outer));
  }
  if (x.type() == node.type()) return x;
  return x.is(node->op) ? with_operands(node, {x.operand(0)}) : Value();
}

void simplify(Graph& graph) {
  apply_rules(graph, {replace_empty_result, skip_empty_operands, merge_views, broadcast_last,
                      transpose_before_broadcast, remove_round_trip, remove_neutral_arithmetic,
                      remove_trivial_reduction, simplify_update, index_whole_rows,
                      part_of_joined_indices, picked_matrices_last});
}

}  // namespace afterglow::passes
