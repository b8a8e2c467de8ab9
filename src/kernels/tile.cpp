#include "kernels/tile.h"

#include <algorithm>

#include "base/buffer.h"
#include "kernels/iteration.h"
#include "kernels/kernels.h"
#include "kernels/sums.h"
#include "loops/lanes.h"
#include "target/tuning.h"

namespace afterglow::kernels {

int64_t rows_in_registers(const Target& target, int64_t vectors, int64_t temporaries) {
  const int64_t for_sums = target.vector_registers - target.spare_registers - temporaries - vectors;
  return std::min(for_sums / vectors, tuning::kMostTileRows);
}

int64_t panel_width(const Target& target, DType dtype, const Expr& columns) {
  const int64_t lanes = target.lanes(dtype);
  // A step of a tile costs its multiplications, or its loads. Among near
  // equals the widest wins, as it reads the left operand least often.
  const auto cost = [&](int64_t vectors) {
    const int64_t rows = rows_in_registers(target, vectors);
    const int64_t panels = ceil_div(high_estimate(columns), vectors * lanes).value();
    const auto loads =
        static_cast<int64_t>(static_cast<double>(rows + vectors) * tuning::kCostOfLoad);
    const int64_t step = std::max(rows * vectors, loads) + 1;
    return static_cast<double>(panels * step) / static_cast<double>(rows);
  };
  int64_t best = target.tile_vectors;
  for (int64_t vectors = best - 1; vectors > 0; --vectors) {
    if (cost(vectors) < tuning::kNarrowerPanelsCost * cost(best)) best = vectors;
  }
  // Such as 24 columns with AVX2. Its tile is low, which makes more traffic from L2.
  if (target.tile_vectors < 3 && is_float(dtype) && cost(3) < tuning::kWiderPanelsCost * cost(best))
    best = 3;
  return best * lanes;
}

int64_t RowTiles::height() const {
  return rows_.is_constant() && rows_ != 0 ? even_share(rows_.value(), most_) : most_;
}

// The tall ones come first.
Expr RowTiles::first_row(const Expr& tile) const {
  if (!rows_.is_constant()) return tile * most_;
  return tile * (height() - 1) + min(tile, rows_ - count() * (height() - 1));
}

void RowTiles::for_each(loops::Builder& b, const Span& tiles, const Body& body) const {
  const int64_t height = this->height();
  const Expr tall = rows_.is_constant() ? rows_ - count() * (height - 1) : rows_ / most_;
  b.partial_loop(tall, tiles.first, min(tiles.end(), tall),
                 [&](const Expr& tile) { body(tile, tile * height, height); });
  if (tall == count()) return;
  if (rows_.is_constant()) {
    b.partial_loop(count(), max(tiles.first, tall), tiles.end(),
                   [&](const Expr& tile) { body(tile, tile * (height - 1) + tall, height - 1); });
    return;
  }
  b.when(b.where_less(tall, tiles.end()),
         [&] { for_each_remainder(b, rows_, most_, std::bind_front(body, tall)); });
}

Expr RowTiles::tall_overlapping() const {
  if (lower_height() == most_) return count();
  return max(count() - (count() * most_ - rows_) / (most_ - lower_height()), 0);
}

Expr RowTiles::rows_visited() const {
  if (rows_.is_constant()) return rows_;
  return max(rows_, max(min(count(), 1) * lower_height(), min(tall_overlapping(), 1) * most_));
}

void RowTiles::for_each_overlapping(loops::Builder& b, const Body& body) const {
  if (rows_.is_constant()) {
    for_each(b, {0, count()}, body);
    return;
  }
  const Expr tall = b.name(tall_overlapping(), {0, count().range().high});
  const auto visit = [&](int64_t height, const Expr& tile) {
    const Expr row = tile * height + tall * (most_ - height);
    body(tile, b.name(max(min(row, rows_ - height), 0), {0, rows_.range().high}), height);
  };
  b.partial_loop(count(), 0, tall, std::bind_front(visit, most_));
  if (lower_height() != most_)
    b.partial_loop(count(), tall, count(), std::bind_front(visit, lower_height()));
}

void prefetch_share(loops::Builder& b, const loops::Pointer& next, int64_t width, const Expr& tiles,
                    const Expr& step, int64_t count) {
  const int64_t line = kAlignment / size_of(next.element);
  const Expr share =
      tiles.is_constant() ? ceil_div(width, tiles) : min(ceil_div(width, max(tiles, 1)), line);
  for (int64_t at = 0; at < share.range().high * count; at += line)
    b.prefetch(next, step * share + at);
}

Tile::Tile(loops::Builder& b, DType dtype, int64_t rows, int64_t vectors, int64_t copies)
    : b_(&b), rows_(rows), vectors_(vectors), copies_(copies), sums_(rows * vectors * copies) {
  const loops::Value zero = loops::identity(b, Fn::Add, {dtype, b.target().lanes(dtype)});
  for (loops::Variable& sum : sums_) sum = b.variable(zero);
}

void Tile::accumulate(const Expr& depth, const Reader& left, const Reader& right, const Extra& also,
                      int64_t unroll) {
  const auto step = [&](const Expr& k, int64_t copy) {
    std::vector<loops::Value> columns(vectors_);
    for (int64_t vector = 0; vector < vectors_; ++vector) columns[vector] = right(vector, k);
    for (int64_t row = 0; row < rows_; ++row) {
      const loops::Value given = left(row, k);
      const bool is_dot = given.type.lanes > 1;
      const loops::Value factor = is_dot ? given : b_->splat(given, sums_[0].type.lanes);
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        const loops::Variable& sum = sums_[(((row * vectors_) + vector) * copies_) + copy];
        b_->assign(sum, is_dot ? b_->dot(b_->read(sum), factor, columns[vector])
                               : mul_add(factor, columns[vector], b_->read(sum)));
      }
    }
  };
  const auto steps = [&](const Expr& first, int64_t count) {
    if (also) also(first, count);
    for (int64_t k = 0; k < count; ++k) step(first + k, k % copies_);
  };
  if (unroll == 0)
    unroll = depth.is_constant() && depth.value() <= tuning::kMostUnrolledDepth
                 ? depth.value()
                 : std::max(b_->target().unrolled_steps, copies_);
  while (unroll > 1 && depth % unroll != 0) unroll /= 2;
  if (depth == 0) return;
  const auto iteration = [&](const Expr& i) { steps(i * unroll, unroll); };
  const DType dtype = sums_[0].type.element;
  if (accumulator_type(Fn::Add, dtype, depth, kLongestChain * copies_) == dtype) {
    b_->loop(depth / unroll, iteration);
  } else {
    loop_in_parts(depth / unroll, ceil_div(kLongestChain * copies_, unroll).value(), iteration);
  }
}

// The totals are in scratch, to leave the registers alone. A sum that turns out short skips them.
void Tile::loop_in_parts(const Expr& iterations, int64_t part, const loops::Builder::Body& body) {
  const int lanes = sums_[0].type.lanes;
  const loops::Pointer totals = b_->scratch(DType::F64, std::ssize(sums_) * lanes);
  const Expr lane = b_->lane(lanes, lanes);
  const loops::Mask is_long = b_->where_less(part, iterations);
  const auto if_long = [&](const std::function<void(const loops::Variable&, const Expr&)>& visit) {
    b_->when(is_long, [&] {
      for (int64_t i = 0; i < std::ssize(sums_); ++i) visit(sums_[i], i * lanes + lane);
    });
  };
  if_long([&](const loops::Variable&, const Expr& at) {
    b_->store(totals, at, b_->literal(DType::F64, 0));
  });
  b_->loop(ceil_div(iterations, part), [&](const Expr& number) {
    for_each_in_group(*b_, iterations, part, number, body);
    if_long([&](const loops::Variable& sum, const Expr& at) {
      b_->store(totals, at, b_->load(totals, at) + b_->convert(b_->read(sum), DType::F64));
      b_->assign(sum, b_->literal(DType::F32, 0));
    });
  });
  if_long([&](const loops::Variable& sum, const Expr& at) {
    b_->assign(sum, b_->convert(b_->load(totals, at), DType::F32));
  });
}

void Tile::add_product(int64_t row, int64_t vector, loops::Value a, loops::Value b) {
  const loops::Variable& sum = sums_[((row * vectors_) + vector) * copies_];
  b_->assign(sum, mul_add(a, b, b_->read(sum)));
}

void Tile::for_each(const std::function<void(int64_t, int64_t, loops::Value)>& visit) {
  for (int64_t row = 0; row < rows_; ++row) {
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      const int64_t first = ((row * vectors_) + vector) * copies_;
      loops::Value sum = b_->read(sums_[first]);
      for (int64_t copy = 1; copy < copies_; ++copy) sum = sum + b_->read(sums_[first + copy]);
      visit(row, vector, sum);
    }
  }
}

}  // namespace afterglow::kernels
