#include <utility>

#include "graph/builders.h"
#include "passes/passes.h"

namespace afterglow::passes {

using namespace graph;

namespace {

/// [outer..., depth..., columns] becomes [outer..., panel, depth..., width], so that a kernel reads
/// one panel from start to end.
Value into_panels(Value matrix, int64_t outer_axes, int64_t width) {
  const int64_t last = matrix.rank() - 1;
  const Expr panels = ceil_div(matrix.size(last), width);
  const Shape none(matrix.rank());
  const Value padded = pad(matrix, none, replaced(none, last, panels * width - matrix.size(last)));
  return move_axis(reshape(padded, joined(trimmed(matrix.shape(), 0, 1), {panels, width})), last,
                   outer_axes);
}

Value pack_matmul(Value node, const PanelWidth& panel_width) {
  Value a = node.operand(0);
  Value b = node.operand(1);
  if (numel(trimmed(b.shape(), 0, 2)) == 1) {  // one matrix for the whole batch: a taller product
    a = reshape(a, {numel(trimmed(a.shape(), 0, 1)), a.size(-1)});
    b = reshape(b, {b.size(-2), b.size(-1)});
  }
  const Value packed = into_panels(b, b.rank() - 2, panel_width(node.dtype(), b.size(-1)));
  return reshape(node.graph().add(Op::PackedMatMul, {a, packed}, {.columns = b.size(-1)}),
                 node.shape());
}

Value pack_depthwise(Value node) {
  const Value x = node.operand(0);
  const Value w = node.operand(1);
  // With several outputs for each channel, the input's channels repeat.
  const Value repeated =
      broadcast(insert_axis(x, x.rank()), joined(x.shape(), {w.size(0) / x.size(-1)}));
  return node.graph().add(Op::DepthwiseConv,
                          {reshape(repeated, replaced(x.shape(), x.rank() - 1, w.size(0))),
                           move_axis(remove_axes(w, {1}), 0, w.rank() - 2)},
                          node->attributes);
}

/// Makes a convolution's padding a node of its own.
Value with_explicit_padding(Value x, Attributes& a) {
  Shape after(x.rank());
  for (size_t axis = 0; axis < a.window.size(); ++axis) {
    const Expr reach =
        (a.shape[axis] - 1) * a.steps[axis] + (a.window[axis] - 1) * a.dilations[axis];
    after[axis + 1] = max(reach + 1 - a.starts[axis] - x.shape()[axis + 1], 0);
  }
  const Shape before = joined(joined({0}, std::exchange(a.starts, Index(a.starts.size()))), {0});
  return pad(x, before, after);
}

Value pack_conv(Value node, const PanelWidth& panel_width) {
  // Below this many channels, testing each tap against the borders costs more than a padded copy.
  constexpr int64_t kFewChannels = 16;
  Value x = node.operand(0);
  const Value w = node.operand(1);
  const Expr groups = x.size(-1) / w.size(1);
  if (w.size(1) == 1 && groups != 1) return pack_depthwise(node);

  Attributes attributes = node->attributes;
  attributes.columns = w.size(0) / groups;
  if (w.size(1).value() < kFewChannels) x = with_explicit_padding(x, attributes);
  const Value grouped = reshape(w, joined({groups, attributes.columns}, trimmed(w.shape(), 1, 0)));
  const Value matrix =
      transpose(grouped, joined(joined({0}, axis_range(3, grouped.rank())), {2, 1}));
  const Value packed = into_panels(matrix, 1, panel_width(node.dtype(), attributes.columns));
  return node.graph().add(Op::PackedConv, {x, packed}, std::move(attributes));
}

}  // namespace

void pack_weights(Graph& graph, const PanelWidth& panel_width) {
  graph.rewrite([&](Value node) -> Value {
    if (node.is(Op::MatMul)) return pack_matmul(node, panel_width);
    if (node.is(Op::Conv)) return pack_conv(node, panel_width);
    return {};
  });
}

}  // namespace afterglow::passes
