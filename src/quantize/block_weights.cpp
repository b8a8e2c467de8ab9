#include "quantize/block_weights.h"

#include <bit>

#include "graph/blocks.h"
#include "graph/builders.h"

namespace afterglow::quantize {
namespace {

using namespace graph;

/// Each block of the last axis times the Walsh-Hadamard matrix and `factor`. That matrix is its own
/// inverse, but for a factor of the block's length.
Value rotated(Value x, double factor) {
  std::vector<double> entries;
  for (unsigned i = 0; i < kBlock * kBlock; ++i)
    entries.push_back(std::popcount(static_cast<unsigned>((i / kBlock) & (i % kBlock))) % 2 == 0
                          ? factor
                          : -factor);
  const Value matrix = x.graph().add_constant(Array::from(DType::F32, {kBlock, kBlock}, entries));
  const Value blocks = reshape(x, {numel(x.shape()) / kBlock, kBlock});
  return reshape(x.graph().add(Op::MatMul, {blocks, matrix}, {.exact = 1}), x.shape());
}

/// The levels at which a block's largest weight is tried. The scale may be negative, so that the
/// weight gets the side of 0 with more levels. Clipping it a little often pays for finer steps.
std::vector<double> levels_to_try(int64_t bits) {
  if (bits == 8) return {-128, -127, -126, -125};
  return {-9.2, -8.9, -8.6, -8.4, -8.2, -8, -7.8, -7.6, -7.4, -7.2, -7, -6.8, 7.6, 7.3, 7, 6.8};
}

Value nearest_levels(Value w, Value scale, int64_t bits) {
  const int64_t half = int64_t{1} << (bits - 1);
  const Value inverse = select(abs(scale) < 1e-35, 0, 1 / scale);
  return map(Fn::Round, {clamp(w * inverse, -half, half - 1)});
}

/// For w[output, block, 1, input], the scales with the least squared error, as they are stored.
Value best_scales(Value w, int64_t bits, Value importance) {
  const Value high = reduce(Op::ReduceMax, w, {3});
  const Value low = reduce(Op::ReduceMin, w, {3});
  const std::vector<double> levels = levels_to_try(bits);
  const Value divisors =
      w.graph().add_constant(Array::from(DType::F32, {std::ssize(levels), 1}, levels));
  const Value tried =
      convert(convert(select(-low > high, low, high) / divisors, DType::BF16), DType::F32);
  const Value error = nearest_levels(w, tried, bits) * tried - w;
  const Value errors = sum(importance ? error * error * importance : error * error, {3});
  // Written so that a weight which is not finite leaves a scale that is not.
  const Value is_worse = errors > reduce(Op::ReduceMin, errors, {2});
  return reduce(Op::ReduceMax, select(is_worse, Scalar::lowest(DType::F32), tried), {2});
}

}  // namespace

BlockWeights BlockWeights::of(Value weights, int64_t bits, bool rotates, Value importance) {
  const int64_t inputs = weights.size(-1).value();
  const Shape matrices = trimmed(weights.shape(), 0, 2);
  Value w =
      padded_to(padded_to(weights, weights.rank() - 2, kPaddedColumns), weights.rank() - 1, kBlock);
  const Expr panels = w.size(-2) / kPanel;
  const Expr blocks = w.size(-1) / kBlock;
  const Expr all_panels = numel(matrices) * panels;
  w = reshape(rotates ? rotated(w, 1.0 / kBlock) : w, {all_panels * kPanel, blocks, 1, kBlock});
  // Rotation spreads every error over the whole block.
  importance = importance && !rotates
                   ? reshape(padded_to(importance, 0, kBlock), {blocks, 1, kBlock})
                   : Value();

  const Value scales = best_scales(w, bits, importance);
  const Value levels = convert(nearest_levels(w, scales, bits), DType::I32) + (1 << (bits - 1));
  Value steps = reshape(levels, {all_panels, kPanel, blocks * bits, 8 / bits, 4});
  if (bits == 4) steps = slice(steps, 3, 0, 1) + slice(steps, 3, 1, 1) * 16;
  // Narrowed last, so that they are stored in this layout and loading has nothing to transpose.
  const auto stored = [&](Value x, DType dtype, const Shape& panel) {
    const Value flat = reshape(swap_axes(x, 1, 2), {all_panels, numel(panel)});
    return reshape(convert(flat, dtype), joined(joined(matrices, {panels}), panel));
  };
  return {stored(steps, DType::U8, {blocks * bits, kPanel * 4}),
          stored(reshape(scales, {all_panels, kPanel, blocks}), DType::BF16, {blocks, kPanel}),
          inputs, rotates};
}

Value BlockWeights::rows(Value index) const {
  const Expr& blocks = scales.size(1);
  const Expr& steps = levels.size(1);
  const Expr count = numel(index.shape());
  const Value flat = reshape(index, {count, 1});
  const Value panel = map(Fn::Shr, {flat, std::countr_zero(uint64_t{kPanel})});
  const Value column = flat & (kPanel - 1);
  // By three indices, since a transpose of the weights would be stored beside them.
  const auto picked = [&](Value x, const Shape& shape) {
    return gather(reshape(x, shape), {panel, iota(x.graph(), shape[1]), column});
  };

  Value own = convert(picked(levels, {levels.size(0), steps, kPanel, 1, 4}), DType::I32);
  own = steps == blocks * 8 ? own - 128 : concat({own & 15, map(Fn::Shr, {own, 4})}, 2) - 8;
  const Value scale = convert(picked(scales, joined(scales.shape(), {1})), DType::F32);
  Value result = convert(reshape(own, {count, blocks, kBlock}), DType::F32) * scale;
  if (rotates) result = rotated(result, 1);
  return slice(reshape(result, joined(index.shape(), {blocks * kBlock})), index.rank(), 0, inputs);
}

Value quantize_blocks(Value rows, bool rotates) {
  return rows.graph().add(Op::QuantizeBlocks, {padded_to(rows, rows.rank() - 1, kBlock)},
                          {.rotates = rotates ? 1 : 0});
}

}  // namespace afterglow::quantize
