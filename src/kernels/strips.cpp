#include "kernels/strips.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "kernels/generators.h"

namespace afterglow::kernels {
namespace {

using graph::Op;
using graph::Value;

/// How many of its last axes make up a row.
std::optional<int64_t> axes_in_row(Value anchor) {
  if (is_window(anchor)) return 2;
  if (is_reduction(anchor)) {
    const graph::Attributes& a = anchor->attributes;
    if (a.columns != 0 || a.axes.empty()) return std::nullopt;
    return anchor.rank() - std::ranges::min(a.axes);
  }
  const bool goes_by_rows =
      (anchor.is(Op::PackedMatMul) && anchor.rank() == 2) ||
      (anchor.is(Op::PackedConv) && anchor.operand(1).size(0) == 1) ||
      ((anchor.is(Op::Softmax) || anchor.is(Op::Normalize)) && anchor->attributes.axes.empty());
  return goes_by_rows ? std::optional<int64_t>(1) : std::nullopt;
}

Needs needs_of_anchor(Value anchor) {
  const graph::Attributes& a = anchor->attributes;
  if (a.window.empty()) return Needs::SameShare;
  const auto is_one = [](int64_t n) { return n == 1; };
  if (std::ranges::all_of(a.window, is_one) && std::ranges::all_of(a.steps, is_one) &&
      a.starts == Index(a.starts.size()) && a.shape == trimmed(anchor.operand(0).shape(), 1, 1))
    return Needs::SameShare;
  return a.window.size() > 1 ? Needs::Window : Needs::Anything;
}

}  // namespace

std::optional<Shape> rows_of(const Group& group, const Target& target) {
  const Value shaping = group.anchor ? group.anchor : group.root;
  const std::optional<int64_t> axes = group.anchor ? axes_in_row(group.anchor) : 1;
  // Pointwise rows are not merged or transposed. A masked load of one element may read any other.
  const auto is_plain = [](Value node) {
    return keeps_order(node) || node->known != graph::Known::WhenCalled;
  };
  if (group.whole || !axes || *axes >= shaping.rank() ||
      !std::ranges::all_of(group.views_to_root, keeps_order) ||
      (!group.anchor && !std::ranges::all_of(group.members, is_plain)))
    return std::nullopt;
  const bool reduces = group.anchor && is_reduction(shaping);
  if (reduces && !reduces_alike_by_rows(group, target)) return std::nullopt;
  const Value wide = reduces ? shaping.operand(0) : shaping;
  if (!wide.size(-1).is_constant() || wide.size(-1).value() < 2) return std::nullopt;
  return trimmed(shaping.shape(), 0, *axes);
}

Expr row_size(const Group& group) {
  if (!group.anchor) return group.root.size(-1);
  const int64_t outer = group.anchor.rank() - axes_in_row(group.anchor).value_or(0);
  return numel(trimmed(group.anchor.shape(), outer, 0));
}

Needs needs_of(const Group& group, Value value) {
  std::unordered_map<Value, Needs> needs{{group.root, Needs::SameShare}};
  for (const Value node : group.members | std::views::reverse) {
    for (size_t position = 0; position < node->operands.size(); ++position) {
      const Value operand = node.operand(position);
      Needs need = Needs::Anything;
      if (node == group.anchor && position == 0) need = needs_of_anchor(node);
      if (keeps_order(node) && numel(operand.shape()) == numel(node.shape())) need = needs[node];
      Needs& known = needs[operand];
      known = known == Needs::Nothing || known == need ? need : Needs::Anything;
    }
  }
  return needs[value];
}

}  // namespace afterglow::kernels
