#include "kernels/group.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "graph/updates.h"
#include "graph/views.h"

namespace afterglow::kernels {

using graph::Op;
using graph::Value;

bool Group::computes(Value value) const {
  return std::ranges::find(members, value) != members.end();
}

Index Group::index_in_root(Index in_anchor) const {
  for (const Value view : views_to_root) in_anchor = result_index(view, in_anchor);
  return in_anchor;
}

Expr Group::offset_in_result(const Index& in_root) const {
  return flatten(whole ? index_in_whole(slice, in_root) : in_root, result().shape());
}

bool keeps_order(Value node) {
  return node.is(Op::Map) || node.is(Op::Convert) || node.is(Op::Reshape);
}

bool is_window(Value node) {
  return node.is(Op::DepthwiseConv) || node.is(Op::MaxPool) || node.is(Op::SumPool);
}

bool reads_in_step(const Group& group, Value value) {
  if (group.anchor || group.whole) return false;
  std::unordered_set<Value> elsewhere;  // the values that are wanted at some other position
  for (const Value node : group.members | std::views::reverse) {
    for (const Value operand : node->operands) {
      if (!keeps_order(node) || elsewhere.contains(node) ||
          numel(operand.shape()) != numel(node.shape()))
        elsewhere.insert(operand);
    }
  }
  return !elsewhere.contains(value);
}

bool has_padding(Value convolution) {
  const graph::Attributes& a = convolution->attributes;
  for (size_t axis = 0; axis < a.window.size(); ++axis) {
    const Expr& size = convolution.operand(0).shape()[axis + 1];
    if (a.starts[axis] != 0 || !always_lt(window_reach(a, axis), size)) return true;
  }
  return false;
}

bool has_narrow_rows(Value product) { return product.operand(0).dtype() != product.dtype(); }

bool picks_matrices(Value product, size_t position) {
  const Value x = product.operand(position);
  return (product.is(Op::PackedMatMul) || product.is(Op::BlockMatMul)) && position > 0 &&
         x.is(Op::Gather) && x->operands.size() == 2 && x.operand(1).rank() == product.rank() - 2;
}

bool reads_whole_pixels(Value convolution) {
  return has_padding(convolution) || has_narrow_rows(convolution);
}

}  // namespace afterglow::kernels
