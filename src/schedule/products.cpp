// Matmul and convolution as contractions.
#include "base/format.h"
#include "schedule/contraction.h"
#include "schedule/generators.h"
#include "schedule/iteration.h"
#include "schedule/views.h"

namespace afterglow::schedule {

void emit_matmul(Emitter& e) {
  const graph::Value node = e.anchor();
  const graph::Value a = node.operand(0);
  const auto left = [&](const Index& batch, const Expr& row, const Expr& /*tap*/) {
    return [&e, a, at = joined(broadcast_index(batch, trimmed(a.shape(), 0, 2)), {row})](
               const Expr& k) { return e.element(a, joined(at, {k})); };
  };
  const auto result_index = [](const Index& batch, const Expr& row, const Expr& column) {
    return joined(batch, {row, column});
  };
  emit_contraction(e,
                   {.batch = trimmed(node.shape(), 0, 2),
                    .rows = node.size(-2),
                    .columns = node.size(-1),
                    .taps = 1,
                    .depth = a.size(-1),
                    .left = left,
                    .result_index = result_index},
                   node.rank() > 2 ? "batched matmul" : "matmul");
}

// Rows are output pixels, the batch is the groups, and each tap reads one input pixel's channels
// where they lie. A tap in the padding reads a row of zeros, so tiles may straddle image rows.
void emit_convolution(Emitter& e) {
  loops::Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const graph::Value x = node.operand(0);
  const graph::Attributes& a = node->attributes;
  const Shape pixels = trimmed(node.shape(), 0, 1);
  const Shape window = to_shape(a.window);
  const Expr& groups = node.operand(1).size(0);
  const Expr& depth = node.operand(1).size(-2);

  // With few channels, such as an image's, one tap is a whole row of the window.
  constexpr int64_t kFewChannels = 4;
  const bool by_rows = !has_padding(node) && depth.value() <= kFewChannels;
  const int64_t merged = by_rows ? a.window.back() : 1;

  loops::Pointer zeros;
  if (has_padding(node)) {
    zeros = b.scratch(node.dtype(), depth);
    for_each_vector(b, depth, b.target().lanes(), [&](const Lanes& lanes) {
      b.store(zeros, lanes.position, b.literal(node.dtype(), 0), lanes.mask);
    });
  }

  const auto left = [&](const Index& group, const Expr& row,
                        const Expr& tap) -> Contraction::RowReader {
    const Index offset = unflatten(tap * merged, window);
    const Expr channel = group[0] * depth;
    Index source = unflatten(row, pixels);
    for (size_t axis = 0; axis < window.size(); ++axis) {
      source[axis + 1] =
          source[axis + 1] * a.steps[axis] + offset[axis] * a.dilations[axis] - a.starts[axis];
    }
    if (!has_padding(node)) {
      return [=, &e, &a](const Expr& k) {
        const Expr along = by_rows ? k / depth : 0;
        Index at = joined(source, {channel + k - along * depth});
        at[window.size()] += along * a.dilations.back();
        return e.element(x, at);
      };
    }
    Mask inside;
    for (size_t axis = 1; axis <= window.size(); ++axis) {
      inside = b.where_inside(source[axis], x.shape()[axis], inside);
    }
    loops::Pointer pixel = b.advance(e.dense(x), flatten(joined(source, {channel}), x.shape()));
    if (inside) pixel = b.choose(*inside, pixel, zeros);
    return [=, &b](const Expr& k) { return b.load(pixel, k); };
  };
  const auto result_index = [&](const Index& group, const Expr& row, const Expr& column) {
    return joined(unflatten(row, pixels), {group[0] * a.columns + column});
  };
  emit_contraction(e,
                   {.batch = {groups},
                    .is_interleaved = true,
                    .rows = numel(pixels),
                    .columns = a.columns,
                    .taps = numel(window).value() / merged,
                    .depth = depth * merged,
                    .unroll = by_rows ? depth.value() : 0,
                    .left = left,
                    .result_index = result_index},
                   fmt::format("{}conv {}", groups == 1 ? "" : "grouped ", fmt::join(window, "x")));
}

}  // namespace afterglow::schedule
