#include "lower/packing.h"

#include <utility>

#include "graph/builders.h"
#include "graph/winograd.h"
#include "lower/discontinuities.h"
#include "lower/dot_operands.h"
#include "quantize/conversions.h"
#include "target/tuning.h"

namespace afterglow::lower {

using namespace graph;
using namespace quantize;

namespace {

/// [outer..., depth..., columns] becomes [outer..., panel, depth..., width], so that a kernel reads
/// one panel from start to end. Then `interleave` rows move into each column.
Value into_panels(Value matrix, int64_t outer_axes, int64_t width, int64_t interleave = 1) {
  const int64_t last = matrix.rank() - 1;
  const Shape split =
      joined(trimmed(matrix.shape(), 0, 1), {ceil_div(matrix.size(last), width), width});
  if (interleave == 1)
    return move_axis(reshape(padded_to(matrix, last, width), split), last, outer_axes);

  const Value whole = padded_to(padded_to(matrix, last - 1, interleave), last, width);
  const Shape steps = joined(trimmed(split, 0, 3),
                             {whole.size(last - 1) / interleave, interleave, split[last], width});
  const Value packed =
      move_axis(move_axis(reshape(whole, steps), last, last + 2), last, outer_axes);
  return reshape(packed, joined(trimmed(packed.shape(), 0, 2), {width * interleave}));
}

Value pack_matmul(Value node, const Factors& factors, const Packer& packer) {
  Value a = padded_to(factors.left, node.rank() - 1, factors.interleave);
  Value b = factors.right;
  if (numel(trimmed(b.shape(), 0, 2)) == 1) {  // one matrix for the whole batch: a taller product
    a = reshape(a, {numel(trimmed(a.shape(), 0, 1)), a.size(-1)});
    b = reshape(b, {b.size(-2), b.size(-1)});
  }
  const auto pack = [&](Value x) {
    return into_panels(x, x.rank() - 2, packer.panel_width(node.dtype(), b.size(-1)),
                       factors.interleave);
  };
  const std::optional<PickedMatrices> picked = as_picked_matrices(b);
  const Value packed = picked ? gather(pack(picked->all), {picked->choices}) : pack(b);
  return reshape(node.graph().add(Op::PackedMatMul, {a, packed},
                                  {.columns = b.size(-1), .interleave = factors.interleave}),
                 node.shape());
}

Value pack_int4(Value node, const Packer& packer) {
  const int64_t width = packer.panel_width(node.dtype(), node.size(-1));
  return node.graph().add(Op::PackedInt4MatMul,
                          {node.operand(0), into_panels(node.operand(1), 0, width),
                           into_panels(node.operand(2), 0, width)},
                          {.columns = node.size(-1)});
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
Value with_explicit_padding(Value x, Attributes& a, Value fill = {}) {
  Shape after(x.rank());
  for (size_t axis = 0; axis < a.window.size(); ++axis) {
    after[axis + 1] = max(window_reach(a, axis) + 1 - x.shape()[axis + 1], 0);
  }
  const Shape before = joined(joined({0}, std::exchange(a.starts, Index(a.starts.size()))), {0});
  const Value padded = pad(x, before, after);
  return fill && padded != x ? with_operands(padded, {x, fill}) : padded;
}

/// Both axes' transforms as one matrix, from 9 taps to the points.
Array filter_transform(DType dtype, const Ints& points) {
  std::vector<double> entries;
  for (const auto& down : winograd_filter_transform(points[0])) {
    for (const auto& across : winograd_filter_transform(points[1])) {
      for (size_t tap = 0; tap < 9; ++tap) entries.push_back(down.at(tap / 3) * across.at(tap % 3));
    }
  }
  return Array::from(dtype, {points[0] * points[1], 9}, entries);
}

Value pack_winograd(Value node, Value x, const Ints& points, const Packer& packer) {
  const Value w = node.operand(1);
  const Value taps = into_panels(transpose(reshape(w, {w.size(0), w.size(1), 9}), {1, 2, 0}), 0,
                                 packer.panel_width(node.dtype(), w.size(0)));
  const Value u = matmul(node.graph().add_constant(filter_transform(node.dtype(), points)), taps);
  Attributes attributes = node->attributes;
  attributes.columns = w.size(0);
  const Shape shape{u.size(0), points[0], points[1], u.size(1), u.size(3)};
  return node.graph().add(Op::WinogradConv, {x, reshape(swap_axes(u, 1, 2), shape)},
                          std::move(attributes));
}

bool suits_winograd(Value node) {
  const Attributes& a = node->attributes;
  const Value w = node.operand(1);
  return node.dtype() == DType::F32 && w.size(1) == node.operand(0).size(-1) &&
         a.window == Ints{3, 3} && a.steps == Ints{1, 1} && a.dilations == Ints{1, 1};
}

Value pack_direct(Value node, const Factors& factors, const Packer& packer) {
  Value x = factors.left;
  const Value w = factors.right;
  const Expr groups = x.size(-1) / w.size(1);
  Attributes attributes = node->attributes;
  attributes.columns = w.size(0) / groups;
  attributes.interleave = factors.interleave;
  if (w.size(1).value() < tuning::kFewestChannelsUnpadded)
    x = with_explicit_padding(x, attributes, factors.fill);
  if (w.size(1) % factors.interleave != 0) {
    const Shape pixels = trimmed(x.shape(), 0, 1);
    x = padded_to(reshape(x, joined(pixels, {groups, w.size(1)})), x.rank(), factors.interleave);
    x = reshape(x, joined(pixels, {groups * x.size(-1)}));
  }
  const Value grouped = reshape(w, joined({groups, attributes.columns}, trimmed(w.shape(), 1, 0)));
  const Value matrix =
      transpose(grouped, joined(joined({0}, axis_range(3, grouped.rank())), {2, 1}));
  std::vector<Value> operands{
      x, into_panels(matrix, 1, packer.panel_width(node.dtype(), attributes.columns),
                     factors.interleave)};
  if (factors.fill) operands.push_back(factors.fill);
  return node.graph().add(Op::PackedConv, std::move(operands), std::move(attributes));
}

/// A few small images wait for Winograd's larger weights, and many repay them. Where the batch
/// varies across that line, both variants are there, and in each call one has no images.
Value pack_conv(Value node, const Factors& factors, const Packer& packer, bool keeps_exact) {
  if (!packer.winograd_points || keeps_exact || !suits_winograd(node))
    return pack_direct(node, factors, packer);
  const auto points_for = [&](int64_t images) {
    return packer.winograd_points(node, factors.right.dtype(), factors.interleave, images);
  };
  const auto pack = [&](const Ints& points, const Expr& images) {
    if (!points.empty())
      return pack_winograd(node, slice(node.operand(0), 0, 0, images), points, packer);
    Factors some = factors;
    some.left = slice(factors.left, 0, 0, images);
    return pack_direct(node, some, packer);
  };
  const Expr& batch = node.size(0);
  const int64_t most = std::max<int64_t>(high_estimate(batch), 1);
  int64_t few = std::clamp<int64_t>(batch.range().low, 1, most);
  const auto [for_few, for_many] = std::pair(points_for(few), points_for(most));
  if (for_few == for_many) return pack(for_many, batch);
  while (points_for(few + 1) == for_few) ++few;
  const Expr pixels = numel(trimmed(node.shape(), 1, 1));
  const Condition is_few =
      pixels.is_constant() ? at_most(batch, few) : at_most(batch * pixels, few * estimate(pixels));
  const Expr images = min(batch, batch * indicator(is_few));
  return concat({pack(for_few, images), pack(for_many, batch - images)}, 0);
}

Value with_narrow_operands(Value attention) {
  if (attention.operand(0).size(-1) % 2 != 0) return {};
  std::vector<Value> operands = attention->operands;
  for (Value& x : std::span(operands).first(3)) {
    x = before_widening(x);
    if (!x || x.dtype() != DType::BF16) return {};
  }
  return with_operands(attention, std::move(operands));
}

}  // namespace

void pack_weights(Graph& graph, const Packer& for_calls, const Packer& for_constants) {
  const std::unordered_set<Value> exact = ahead_of_discontinuities(graph);
  graph.rewrite([&](Value node) -> Value {
    const Packer& packer = node->known == Known::WhenCompiled ? for_constants : for_calls;
    if (node.is(Op::Int4MatMul)) return pack_int4(node, packer);
    if (node.is(Op::Attention) && packer.target->dot(DType::BF16) != nullptr)
      return with_narrow_operands(node);
    if (!is_product(node)) return {};
    if (is_depthwise(node)) return pack_depthwise(node);
    return with_narrow_factors(node, packer, [&](const Factors& factors) {
      return node.is(Op::MatMul) ? pack_matmul(node, factors, packer)
                                 : pack_conv(node, factors, packer, exact.contains(node));
    });
  });
}

}  // namespace afterglow::lower
