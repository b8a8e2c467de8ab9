#include "quantize/padding.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "graph/attention.h"
#include "graph/builders.h"

namespace afterglow::quantize {

using namespace graph;

namespace {

/// Models hide a key by adding -inf, the lowest finite number, -1e9 or -10000 to its score.
constexpr double kHiddenScore = -5000;

/// Real wherever any position along `axes` is.
Value merged(Value mask, Ints axes) {
  std::erase_if(axes, [&](int64_t axis) { return mask.size(axis) == 1; });
  return axes.empty() ? mask : reduce(Op::ReduceMax, mask, std::move(axes));
}

/// Merged along the axes in which it does not fit `shape`.
Value fitted(Value mask, const Shape& shape) {
  Ints axes = axis_range(0, mask.rank());
  std::erase_if(axes, [&](int64_t axis) { return mask.size(axis) == shape[axis]; });
  return merged(mask, std::move(axes));
}

Value by_rows(Value mask) { return merged(mask, {mask.rank() - 1}); }

Value reshaped(Value mask, const Shape& from, const Shape& to) {
  Shape whole = mask.shape();
  Shape shape(to.size(), 1);
  for (const ReshapeGroup& group : reshape_groups(from, to)) {
    if (numel(pick(mask.shape(), group.from)) == 1) continue;
    for (const int64_t axis : group.from) whole[axis] = from[axis];
    for (const int64_t axis : group.to) shape[axis] = to[axis];
  }
  return reshape(broadcast(mask, std::move(whole)), std::move(shape));
}

/// A single position, such as the first or the last token, is taken for a summary of its sequence.
Value sliced(Value mask, Value node) {
  const Attributes& a = node->attributes;
  for (int64_t axis = 0; axis < mask.rank(); ++axis) {
    if (mask.size(axis) == 1) continue;
    if (node.size(axis) == 1) return {};
    mask = slice(mask, axis, a.starts[axis], node.size(axis), a.steps[axis]);
  }
  return mask;
}

/// Bools of [batch..., key, query], or null if it has no mask.
Value visible_keys(const Attention& attention) {
  const int64_t rank = attention.key.rank();
  const Value position = coordinates(attention.key.graph(), attention.key.shape(), rank - 2);
  const auto by_query = [&](Value x) { return insert_axis(with_rank(x, rank - 1), rank - 2); };
  Value all;
  const auto need = [&](Value holds) { all = all ? all & holds : holds; };
  if (attention.bias) need(with_rank(attention.bias, rank) > kHiddenScore);
  if (attention.first) need(by_query(attention.first) <= position);
  if (attention.end) need(position < by_query(attention.end));
  return all;
}

/// The same for a product of attention's weights and values that is no primitive, as when the model
/// returns the weights too.
Value visible_keys(Value product) {
  const Value weights = below_reshapes(product.operand(0));
  if (!weights.is(Op::Softmax)) return {};
  const Value scores = below_reshapes(weights.operand(0));
  if (!scores.is(Fn::Add) && !scores.is(Fn::Sub) && !scores.is(Fn::Select)) return {};
  return transposed(reshape(scores, product.operand(0).shape()) > kHiddenScore);
}

}  // namespace

Padding::Padding(const Graph& graph, const Scopes& scopes) {
  std::vector<Value> nodes = graph.nodes();
  std::erase_if(nodes, [&](Value node) {
    return node->known != Known::WhenCalled || scopes.loop_around(node) || numel(node.shape()) == 0;
  });

  std::unordered_set<Value> from_inputs;
  const auto any_from_inputs = [&](const std::vector<Value>& values) {
    return std::ranges::any_of(values, [&](Value x) { return from_inputs.contains(x); });
  };
  for (const Value node : nodes) {
    if (node.is(Op::Input) || any_from_inputs(node->operands)) from_inputs.insert(node);
    if (node.is(Op::MatMul)) mark_keys(node.operand(1), visible_keys(node));
    if (!node.is(Op::Attention)) continue;
    const auto attention = Attention::of(node);
    if (!any_from_inputs({attention.bias, attention.first, attention.end})) continue;
    const Value is_visible = visible_keys(attention);
    mark_keys(attention.key, is_visible);
    mark_keys(attention.value, is_visible);
  }
  if (masks_.empty()) return;
  for (const Value node : nodes | std::views::reverse) {
    if (const Value mask = mask_of(node)) mark_operands(node, mask);
  }
  for (const Value node : nodes) {
    if (!mask_of(node)) mark(node, mask_from_operands(node));
  }
}

Value Padding::is_real(Value x) const {
  const Value mask = mask_of(x);
  return mask ? mask > 0 : Value();
}

Value Padding::cleared(Value x) const { return mask_of(x) ? select(is_real(x), x, 0) : x; }

Value Padding::mask_of(Value x) const {
  const auto found = masks_.find(x);
  return found == masks_.end() ? Value() : found->second;
}

void Padding::mark(Value x, Value mask) {
  if (!mask || x->known != Known::WhenCalled || x.rank() != mask.rank() || masks_.contains(x))
    return;
  mask = fitted(mask, x.shape());
  if (numel(mask.shape()) != 1) masks_.emplace(x, mask);
}

void Padding::mark_keys(Value keys, Value is_visible) {
  if (!is_visible || is_visible.size(-2) == 1) return;
  const Value seen = by_rows(convert(is_visible, DType::F32));
  // An example whose mask hides everything is a placeholder, and would leave nothing to measure.
  mark(keys, select(merged(seen, axis_range(0, seen.rank())) > 0, seen, 1));
}

void Padding::mark_operands(Value node, Value mask) {
  switch (node->op) {
    case Op::Map:
      for (const Value x : node->operands) {
        if (x.shape() == node.shape()) mark(x, mask);
      }
      return;
    case Op::Convert:
    case Op::Broadcast:
    case Op::Slice:
    case Op::Normalize: mark(node.operand(0), mask); return;
    case Op::MatMul:
    case Op::Attention: mark(node.operand(0), by_rows(mask)); return;
    case Op::Transpose:
      mark(node.operand(0), transpose(mask, inverse_permutation(node->attributes.axes)));
      return;
    case Op::Reshape:
      mark(node.operand(0), reshaped(mask, node.shape(), node.operand(0).shape()));
      return;
    case Op::Concat: {
      const int64_t axis = node->attributes.axes[0];
      Expr start = 0;
      for (const Value x : node->operands) {
        mark(x, mask.size(axis) == 1 ? mask : slice(mask, axis, start, x.size(axis)));
        start += x.size(axis);
      }
      return;
    }
    default: return;
  }
}

Value Padding::mask_from_operands(Value node) const {
  if (node.is(Op::Map) || node.is(Op::Concat)) {
    const auto found =
        std::ranges::find_if(node->operands, [&](Value x) { return masks_.contains(x); });
    return found == node->operands.end() ? Value() : mask_of(*found);
  }
  const Value mask = node->operands.empty() ? Value() : mask_of(node.operand(0));
  if (!mask) return {};
  switch (node->op) {
    case Op::Convert:
    case Op::Broadcast:
    case Op::Pad:
    case Op::Normalize:
    case Op::Softmax:
    case Op::ReduceSum:
    case Op::ReduceMax:
    case Op::ReduceMin: return mask;
    case Op::MatMul:
    case Op::Conv:
    case Op::Attention: return by_rows(mask);
    case Op::Transpose: return transpose(mask, node->attributes.axes);
    case Op::Reshape: return reshaped(mask, node.operand(0).shape(), node.shape());
    case Op::Slice: return sliced(mask, node);
    default: return {};
  }
}

}  // namespace afterglow::quantize
