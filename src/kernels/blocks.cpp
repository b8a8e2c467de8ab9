#include "kernels/blocks.h"

#include <bit>
#include <limits>

#include "graph/blocks.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "loops/lanes.h"
#include "loops/math.h"

namespace afterglow::kernels {
namespace {

using graph::kBlock;
using graph::kPanel;
using loops::Builder;
using loops::Value;

/// Lane i gets lane i ^ `distance`.
Value partners(Value x, int distance) {
  std::vector<int> picks(x.type.lanes);
  for (int i = 0; i < x.type.lanes; ++i) picks[i] = i ^ distance;
  return x.builder->shuffle(x, x, std::move(picks));
}

/// The Walsh-Hadamard transform, without its division by the length.
Value rotated(Value x) {
  Builder& b = *x.builder;
  const int lanes = x.type.lanes;
  const auto all = [&](double number) { return b.splat(b.literal(DType::F32, number), lanes); };
  for (int half = 1; half < lanes; half *= 2) {
    std::vector<int> picks(lanes);
    for (int i = 0; i < lanes; ++i) picks[i] = (i & half) == 0 ? i : i + lanes;
    x = mul_add(x, b.shuffle(all(1), all(-1), std::move(picks)), partners(x, half));
  }
  return x;
}

class BlockProduct {
 public:
  BlockProduct(Builder& b, const BlockFactors& factors, int64_t rows, int64_t vectors)
      : b_(b),
        f_(factors),
        rows_(rows),
        vectors_(vectors),
        lanes_(b.target().lanes()),
        sums_words_(factors.bits == 4 && b.target().dot_for_bytes(1).sums == DType::I16),
        lane_(b.lane(lanes_, lanes_)),
        byte_(b.lane(4 * lanes_, int64_t{4} * lanes_)) {}

  void add_block(Tile& tile, const Expr& block) {
    for (int64_t v = 0; v < vectors_; v += std::max<int64_t>(kPanel / lanes_, 1))
      f_.also(b_.advance(f_.levels, start_of(v, block) * f_.bits * 4));
    std::vector<Value> sums;  // [row, vector]
    for (int64_t r = 0; r < rows_; ++r) {
      const Value zero = b_.splat(
          word(r, block, sums_words_ ? graph::kNibbleZeroWord : graph::kByteZeroWord), lanes_);
      sums.insert(sums.end(), vectors_, sums_words_ ? b_.bits(zero, DType::I16) : zero);
    }
    std::vector<Value> columns(vectors_);
    for (int64_t step = 0; step < kBlock / 4; ++step) {
      for (int64_t v = 0; v < vectors_; ++v) columns[v] = levels(v, block, step);
      for (int64_t r = 0; r < rows_; ++r) {
        const Value run = b_.bits(word(r, block, step), DType::I8);
        for (int64_t v = 0; v < vectors_; ++v)
          sums[(r * vectors_) + v] = b_.dot(sums[(r * vectors_) + v], run, columns[v]);
      }
    }
    for (int64_t v = 0; v < vectors_; ++v) {
      columns[v] =
          b_.convert(b_.load(f_.scales, start_of(v, block) + in_panel(v) + lane_), DType::F32);
      if (f_.bits == 4 && !sums_words_) columns[v] = columns[v] * (1.0 / 16);
    }
    for (int64_t r = 0; r < rows_; ++r) {
      const Value scale = b_.bits(word(r, block, graph::kScaleWord), DType::F32);
      for (int64_t v = 0; v < vectors_; ++v)
        tile.add_product(r, v, b_.convert(widened(sums[(r * vectors_) + v]), DType::F32),
                         columns[v] * scale);
    }
  }

 private:
  Expr in_panel(int64_t vector) const { return (f_.first_column + vector * lanes_) % kPanel; }
  /// Of a block's scales in the vector's panel.
  Expr start_of(int64_t vector, const Expr& block) const {
    return ((f_.first_column + vector * lanes_) / kPanel * f_.blocks + block) * kPanel;
  }

  Value word(int64_t row, const Expr& block, int64_t number) {
    return b_.load(f_.rows,
                   ((f_.first_row + row) * f_.blocks + block) * graph::kBlockWords + number);
  }

  /// Where sums have 32 bits, 4-bit levels go in the high halves, and so have a byte's zero point.
  Value levels(int64_t vector, const Expr& block, int64_t step) {
    const Expr column =
        start_of(vector, block) * f_.bits + step * f_.bits / 8 * kPanel + in_panel(vector);
    const Value bytes = b_.load(f_.levels, column * 4 + byte_);
    if (f_.bits == 8) return bytes;
    const Value words = b_.bits(bytes, DType::I32);
    const bool is_low = step % 2 == 0;
    constexpr int64_t kLowHalves = 0x0F0F0F0F;
    return b_.bits(sums_words_ ? (is_low ? words : words >> 4) & kLowHalves
                               : (is_low ? words << 4 : words) & ~kLowHalves,
                   DType::U8);
  }

  Value widened(Value sums) {
    if (!sums_words_) return sums;
    const Value ones = b_.splat(b_.literal(DType::I16, 1), 2);
    return b_.dot(loops::identity(b_, Fn::Add, {DType::I32, lanes_}), ones, sums);
  }

  Builder& b_;
  const BlockFactors& f_;
  int64_t rows_;
  int64_t vectors_;
  int lanes_;
  /// Without VNNI, widening costs as much as multiplying. A block's products with 4 bits fit i16,
  /// so it is done once.
  bool sums_words_;
  Expr lane_;
  Expr byte_;
};

}  // namespace

Tile multiply_blocks(Builder& b, const BlockFactors& factors, int64_t rows, int64_t vectors) {
  Tile tile(b, DType::F32, rows, vectors);
  BlockProduct product(b, factors, rows, vectors);
  b.loop(factors.blocks, [&](const Expr& block) { product.add_block(tile, block); });
  return tile;
}

Tilings tile_quantize_blocks(Emitter& e) {
  Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const Expr lane = b.lane(kBlock, kBlock);
  const Expr word = b.lane(kBlock / 4, kBlock / 4);
  const auto emit = [=, &e, &b](const Index& at) {
    Value x = b.splat(
        e.element(node.operand(0), joined(trimmed(at, 0, 1), {at.back() * kBlock + lane})), kBlock);
    if (node->attributes.rotates != 0) x = rotated(x);
    // As integers, sizes have their order and NaN is the largest.
    const auto size_of = [&](Value y) { return b.bits(y, DType::I32) & INT32_MAX; };
    const Value largest = fold_lanes(Fn::Max, maximum(size_of(x), size_of(x + partners(x, 1))));
    const Value reach =
        b.bits(maximum(largest, std::bit_cast<int32_t>(std::numeric_limits<float>::min() * 127)),
               DType::F32);
    const Value levels = loops::round_small(x * (127 / reach));
    const Value sum = fold_lanes(Fn::Add, levels);
    e.finish(joined(at, {word}), b.bits(b.convert(levels, DType::I8), DType::I32));
    e.finish(joined(at, {graph::kScaleWord}), b.bits(reach * (1.0F / 127), DType::I32));
    e.finish(joined(at, {graph::kByteZeroWord}), sum * -128);
    e.finish(joined(at, {graph::kNibbleZeroWord}), (sum * -8) & 0xFFFF);
  };
  e.describe("quantize", node->attributes.rotates != 0 ? "rotated blocks" : "blocks");
  return {{trimmed(node.shape(), 0, 1), kBlock * 2, emit}};
}

}  // namespace afterglow::kernels
