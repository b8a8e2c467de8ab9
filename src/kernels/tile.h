// The register tile: the inner loop of every matmul, convolution and attention kernel.
#pragma once

#include <functional>
#include <vector>

#include "kernels/plan.h"
#include "loops/builder.h"

namespace afterglow::kernels {

/// How many rows fit in registers beside each other when each holds `vectors` vectors.
int64_t rows_in_registers(const Target& target, int64_t vectors, int64_t temporaries = 0);

/// Covers some rows with register tiles of at most `most`. A fixed number is shared out evenly, so
/// that no tile is too short to keep the multipliers busy: 49 rows are four tiles of 6 and five
/// of 5.
class RowTiles {
 public:
  using Body = std::function<void(const Expr& tile, const Expr& row, int64_t rows)>;

  RowTiles(Expr rows, int64_t most) : rows_(std::move(rows)), most_(most) {}

  Expr count() const { return ceil_div(rows_, most_); }
  /// The most rows that any has.
  int64_t height() const;
  Expr first_row(const Expr& tile) const;
  void for_each(loops::Builder& b, const Span& tiles, const Body& body) const;

  /// Visits all of them, for work that may be done twice. A varying number of rows then needs no
  /// very short tile either: 8 are two of 4, and 7 are two of 4 that overlap.
  void for_each_overlapping(loops::Builder& b, const Body& body) const;
  /// How far that reaches: past the last row if they do not fill one tile.
  Expr rows_visited() const;

 private:
  /// Overlapping tiles have this height or `most_`, and the tall ones come first.
  int64_t lower_height() const { return most_ - (most_ / 3); }
  Expr tall_overlapping() const;

  Expr rows_;
  int64_t most_;
};

/// The part of `count` steps in fetching the slab of weights at `next`, while `tiles` register
/// tiles in turn walk the slab before it. `step` counts through all of them, and each uses `width`
/// weights.
void prefetch_share(loops::Builder& b, const loops::Pointer& next, int64_t width, const Expr& tiles,
                    const Expr& step, int64_t count);

/// A block of sums that lives in registers, and starts at zero.
class Tile {
 public:
  /// Gives a row's scalar, or a column's vector, at one step of the sum. If a row gives several
  /// elements, the step is a dot product.
  using Reader = std::function<loops::Value(int64_t position, const Expr& step)>;

  /// Consecutive steps go to `copies` of the sums in turn, so that a small tile need not wait for
  /// its own results.
  Tile(loops::Builder& b, DType dtype, int64_t rows, int64_t vectors, int64_t copies = 1);

  /// Runs once for each `count` steps from `first`.
  using Extra = std::function<void(const Expr& first, int64_t count)>;

  /// Adds `depth` outer products, `unroll` in each iteration, or for 0 as many as suit the target.
  void accumulate(const Expr& depth, const Reader& left, const Reader& right,
                  const Extra& also = {}, int64_t unroll = 0);
  /// Adds `a * b` to one of the sums.
  void add_product(int64_t row, int64_t vector, loops::Value a, loops::Value b);
  void for_each(const std::function<void(int64_t row, int64_t vector, loops::Value sum)>& visit);

 private:
  /// The loop of `accumulate` in parts of `part` iterations, whose sums are added up in float64.
  void loop_in_parts(const Expr& iterations, int64_t part, const loops::Builder::Body& body);

  loops::Builder* b_;
  int64_t rows_;
  int64_t vectors_;
  int64_t copies_;
  std::vector<loops::Variable> sums_;  // [row, vector, copy]
};

}  // namespace afterglow::kernels
