// Matmul and convolution as contractions.
#include "base/format.h"
#include "graph/blocks.h"
#include "graph/views.h"
#include "kernels/contraction.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "target/tuning.h"

namespace afterglow::kernels {

namespace {

/// With few channels, such as an image's, one tap is a whole row of the window.
bool goes_by_rows(graph::Value convolution) {
  const Expr& groups = convolution.operand(1).size(0);
  const bool rows_are_dense = groups == 1 && convolution->attributes.dilations.back() == 1;
  return !has_padding(convolution) &&
         (convolution.operand(0).size(-1) / groups).value() <= tuning::kImageChannels &&
         (rows_are_dense || !has_narrow_rows(convolution));
}

Contraction::Sizes sizes_of(graph::Value node) {
  const graph::Value x = node.operand(0);
  if (node.is(graph::Op::PackedConv)) {
    const graph::Attributes& a = node->attributes;
    const Expr& groups = node.operand(1).size(0);
    const int64_t merged = goes_by_rows(node) ? a.window.back() : 1;
    return {{groups},
            numel(trimmed(node.shape(), 0, 1)),
            a.columns,
            numel(to_shape(a.window)).value() / merged,
            x.size(-1) / groups * merged};
  }
  const int64_t taps = node.is(graph::Op::PackedInt4MatMul) ? node.operand(2).size(1).value() : 1;
  return {trimmed(node.shape(), 0, 2), node.size(-2), node.size(-1), taps,
          node.is(graph::Op::BlockMatMul) ? x.size(-2) * graph::kBlock : x.size(-1) / taps};
}

}  // namespace

Plan plan_product(graph::Value node, const Target& target) {
  return plan_contraction(node, sizes_of(node), target);
}

Tilings tile_matmul(Emitter& e) {
  const graph::Value node = e.anchor();
  const graph::Value a = node.operand(0);
  const Contraction::Sizes sizes = sizes_of(node);
  const auto left = [&e, a, depth = sizes.depth](const Index& batch, const Expr& row,
                                                 const Expr& tap) {
    return [&e, a, first = tap * depth,
            at = joined(graph::broadcast_index(batch, trimmed(a.shape(), 0, 2)), {row})](
               const Expr& k) { return e.element(a, joined(at, {first + k})); };
  };
  const auto result_index = [](const Index& batch, const Expr& row, const Expr& column) {
    return joined(batch, {row, column});
  };
  return tile_contraction(
      e,
      {.sizes = sizes,
       .unroll = node.is(graph::Op::PackedInt4MatMul) ? 4 : 0,  // a byte is two steps
       .left = left,
       .result_index = result_index},
      node.rank() > 2 ? "batched matmul" : "matmul");
}

// Rows are output pixels, the batch is the groups, and each tap reads one input pixel's channels
// where they lie. A tap in the padding reads a pixel of fill, so tiles may straddle image rows.
Tilings tile_convolution(Emitter& e) {
  loops::Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const graph::Value x = node.operand(0);
  const graph::Attributes& a = node->attributes;
  const Shape pixels = trimmed(node.shape(), 0, 1);
  const Shape window = to_shape(a.window);
  const Expr& groups = node.operand(1).size(0);
  const Expr depth = x.size(-1) / groups;
  const bool by_rows = goes_by_rows(node);
  const int64_t merged = by_rows ? a.window.back() : 1;

  loops::Pointer outside;
  if (has_padding(node)) {
    const int lanes = b.target().lanes();
    const loops::Value fill =
        node->operands.size() == 3 ? e.element(node.operand(2), {}) : b.literal(x.dtype(), 0);
    outside = b.scratch(x.dtype(), round_up(depth, lanes));
    for_each_vector(b, outside.size, lanes,
                    [&](const Lanes& at) { b.store(outside, at.position, fill); });
  }

  const auto left = [=, &e, &b, &a](const Index& group, const Expr& row,
                                    const Expr& tap) -> Contraction::RowReader {
    const Index offset = unflatten(tap * merged, window);
    const Expr channel = group[0] * depth;
    Index source = unflatten(row, pixels);
    for (size_t axis = 0; axis < window.size(); ++axis) {
      source[axis + 1] =
          source[axis + 1] * a.steps[axis] + offset[axis] * a.dilations[axis] - a.starts[axis];
    }
    if (!reads_whole_pixels(node)) {
      return [=, &e, &a](const Expr& k) {
        const Expr along = by_rows ? k / depth : 0;
        Index at = joined(source, {channel + k - along * depth});
        at[window.size()] += along * a.dilations.back();
        return e.element(x, at);
      };
    }
    Mask inside;
    for (size_t axis = 1; has_padding(node) && axis <= window.size(); ++axis) {
      inside = b.where_inside(source[axis], x.shape()[axis], inside);
    }
    loops::Pointer pixel = b.advance(e.dense(x), flatten(joined(source, {channel}), x.shape()));
    if (inside) pixel = b.choose(*inside, pixel, outside);
    return [=, &b](const Expr& k) { return b.load(pixel, k); };
  };
  const auto result_index = [=, &a](const Index& group, const Expr& row, const Expr& column) {
    return joined(unflatten(row, pixels), {group[0] * a.columns + column});
  };
  return tile_contraction(
      e,
      {.sizes = sizes_of(node),
       .is_interleaved = true,
       .unroll = by_rows && a.interleave == 1 ? depth.value() : 0,
       .left = left,
       .result_index = result_index},
      fmt::format("{}conv {}", groups == 1 ? "" : "grouped ", fmt::join(window, "x")));
}

}  // namespace afterglow::kernels
