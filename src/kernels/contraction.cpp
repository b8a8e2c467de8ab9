// A tile of the grid is one group of panels of weights against one block of rows. The panels stream
// from L2 through the register tiles while the next are prefetched from memory. A group too deep
// for L2 is taken in slabs, with the partial sums kept in scratch.
//
// Narrow weights are decoded as they are loaded. Narrow rows that the tile cannot multiply as they
// are, are first staged: widened into scratch, once for all the panels of the group. Quantized
// blocks come ready to multiply.
#include "kernels/contraction.h"

#include <algorithm>
#include <memory>

#include "base/buffer.h"
#include "base/format.h"
#include "graph/blocks.h"
#include "graph/views.h"
#include "kernels/blocks.h"
#include "kernels/grid.h"
#include "kernels/iteration.h"
#include "kernels/sums.h"
#include "kernels/tile.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using loops::Value;

/// How a product's operands get into its tiles.
struct Operands {
  Operands(graph::Value product, const Target& target)
      : sums(product.dtype()),
        weights(product.operand(1).dtype()),
        are_staged(has_narrow_rows(product)),
        are_int4(product.is(graph::Op::PackedInt4MatMul)),
        step(product->attributes.interleave),
        width(product.operand(1).size(-1).value() / step) {
    left = right = sums;
    if (product.is(graph::Op::BlockMatMul)) {
      are_staged = false;
      block_bits = (product.operand(1).size(-2) / product.operand(2).size(-2)).value();
      width = int64_t{2} * target.lanes();
      temporaries = 4;
    }
    if (step == 1) return;
    are_staged = !is_float(sums) && step == 2;
    left = are_staged ? DType::I16 : product.operand(0).dtype();
    right = are_staged ? DType::I16 : weights;
    if (const DotInstruction* dot = target.dot(left)) temporaries = dot->temporaries;
  }

  int64_t most_rows(const Target& target) const {
    return std::min(rows_in_registers(target, width / target.lanes(sums), temporaries),
                    block_bits == 0 ? tuning::kMostTileRows : tuning::kMostBlockTileRows);
  }

  /// How many elements of a panel hold `depth` rows of weights.
  Expr extent(const Expr& depth) const {
    return depth * width / (are_int4 || block_bits == 4 ? 2 : 1);
  }

  DType sums;
  DType weights;
  DType left;  // as the tile takes them
  DType right;
  bool are_staged;
  bool are_int4;
  int64_t block_bits = 0;   // of the weights, if both operands are quantized blocks
  int64_t step;             // along k, in one step of a tile
  int64_t width;            // of a panel
  int64_t temporaries = 0;  // registers that a step needs besides its operands
};

/// The longest run up to `most` that divides `depth` and is a whole number of steps.
int64_t dividing_run(int64_t depth, int64_t most, int64_t step) {
  for (int64_t run = most / step * step; run > most / 4; run -= step) {
    if (depth % run == 0) return run;
  }
  return depth;
}

/// How the sum is cut up. That decides how it rounds, so it is no part of the plan.
struct Slabs {
  Slabs(const Contraction::Sizes& c, const Target& target, const Operands& operands)
      : run(c.depth) {
    const int64_t depth = std::max<int64_t>(high_estimate(c.depth), 1);
    // A tile's rows stay in L1.
    const int64_t row_bytes = size_of(operands.left) == 8 ? 8192 : 4096;
    const int64_t most = std::min(target.slab_steps * 4 / size_of(operands.weights),
                                  row_bytes / size_of(operands.left));
    // A tile cuts up one long run itself, but not many short ones.
    const bool has_long_chain = c.taps > 1 && c.taps * depth > 8 * kLongestChain;
    const bool is_one_tile = c.rows.is_constant() && c.rows.value() <= operands.most_rows(target);
    if (operands.block_bits != 0 || (is_one_tile && !has_long_chain)) {
      runs_per_slab = c.taps;  // the weights are small, or none is read twice
    } else if (depth > most) {
      const bool must_divide = operands.step > 1 || operands.are_staged || operands.are_int4;
      run = c.depth.is_constant() ? even_share(depth, most) : most;
      if (must_divide) run = dividing_run(depth, most, std::max<int64_t>(operands.step, 2));
      runs_per_tap = max(ceil_div(c.depth, run), 1);
    } else {
      runs_per_slab = even_share(c.taps, most / depth);
    }
    count = ceil_div(runs_per_tap * c.taps, runs_per_slab);
  }

  Expr run;  // steps of k in one inner loop; a tap is a whole number of runs
  Expr runs_per_tap = 1;
  int64_t runs_per_slab = 1;
  Expr count;
};

bool weights_stay_cached(const Contraction::Sizes& c, const Target& target,
                         const Operands& operands) {
  const Expr weights = round_up(c.columns, operands.width) * c.taps * c.depth;
  return high_estimate(weights) * size_of(operands.weights) <= target.l2_bytes / 2;
}

class ContractionKernel {
 public:
  ContractionKernel(Emitter& e, Contraction contraction)
      : e_(e),
        b_(e.builder()),
        contraction_(std::move(contraction)),
        c_(contraction_.sizes),
        weights_(e.anchor().operand(1)),
        operands_(e.anchor(), b_.target()),
        dtype_(operands_.sums),
        lanes_(b_.target().lanes(dtype_)),
        width_(operands_.width),
        vectors_(width_ / lanes_),
        slabs_(c_, b_.target(), operands_),
        rows_(e.strip().value_or(Span{0, c_.rows})),
        tiles_(rows_.count, e.plan().tile_rows),
        panels_(ceil_div(c_.columns, width_)),
        most_tiles_(ceil_div(e.plan().block_rows, tiles_.height()).value()),
        most_panels_(std::max<int64_t>(e.plan().block_columns / width_, 1)),
        grid_({tiles_.count(), most_tiles_}, {panels_, most_panels_}, numel(c_.batch),
              e.strip() ? 1 : e.plan().fewest_tiles, e.strip() ? 1 : b_.target().threads) {
    if (slabs_.count != 1) {
      partial_sums_ = b_.scratch(accumulator_type(Fn::Add, dtype_, slabs_.count),
                                 most_tiles_ * tiles_.height() * most_panels_ * width_);
    }
    if (operands_.are_staged) stage_ = b_.scratch(operands_.left, stage_stride() * tiles_.height());
  }

  /// With the batch between the blocks and the groups if it is interleaved, and else before both.
  Shape grid() const {
    return is_interleaved() ? joined(joined({grid_.down}, c_.batch), {grid_.across})
                            : joined(c_.batch, {grid_.down * grid_.across});
  }

  Expr cost() const {
    const Expr rows = max(min(rows_.count, block_rows()), tuning::kFewestRowsCounted);
    return rows * block_columns() * c_.taps * c_.depth / tuning::kProductsPerElement;
  }

  void emit(const Index& at) {
    const auto named = [&](const Expr& count) {
      return b_.name(max(count, 1), {1, std::max<int64_t>(count.range().high, 1)});
    };
    const auto [down, across] = std::pair(named(grid_.down), named(grid_.across));
    Expr block = at.front();
    Expr group = at.back();
    if (!is_interleaved()) {
      const Expr by_panels = b_.name(has_panels_outermost(), {0, 1});
      block = by_panels * (group % down) + (1 - by_panels) * (group / across);
      group = by_panels * (group / down) + (1 - by_panels) * (group % across);
    }
    batch_ = trimmed(at, is_interleaved() ? 1 : 0, 1);
    block_ = part_of(b_, tiles_.count(), down, b_.name(block, {0, down.range().high - 1}));
    group_ = part_of(b_, panels_, across, b_.name(group, {0, across.range().high - 1}));
    emit_block();
  }

  std::string decisions() const {
    const DType given = e_.anchor().operand(0).dtype();
    std::string types =
        fmt::format("{} by {}, ", given, operands_.are_int4 ? "u4" : to_string(operands_.weights));
    if (operands_.block_bits != 0)
      types = fmt::format("blocks of i8 by u{}, ", operands_.block_bits);
    const bool is_plain = given == dtype_ && operands_.weights == dtype_;
    return fmt::format("{}tile {}x{}, blocks of {}x{}{}", is_plain ? "" : types, tiles_.height(),
                       width_, block_rows(), block_columns(),
                       slabs_.count == 1 ? "" : fmt::format(", {} slabs", slabs_.count));
  }

 private:
  // In a typical call.
  int64_t block_rows() const {
    const Expr tiles = grid_.down.is_constant() && tiles_.count().is_constant()
                           ? ceil_div(tiles_.count(), max(grid_.down, 1))
                           : most_tiles_;
    return tiles.value() * tiles_.height();
  }
  int64_t block_columns() const {
    return estimate(ceil_div(panels_, max(grid_.across, 1))) * width_;
  }

  /// Each thread gets a contiguous share of the tasks, so the outer loop decides whether threads
  /// split the weights or the rows. They split whichever is larger, and all read the other.
  Expr has_panels_outermost() const {
    if (weights_stay_cached(c_, b_.target(), operands_)) return 0;
    return indicator(at_least(panels_ * width_ * c_.taps, rows_.count + 1));
  }

  bool is_interleaved() const {
    return contraction_.is_interleaved && numel(c_.batch) != 1 &&
           estimate(has_panels_outermost()) == 0;
  }

  void emit_block() {
    lane_ = b_.lane(lanes_, lanes_);
    b_.loop(slabs_.count, [&](const Expr& slab) {
      tiles_.for_each(b_, block_, [&](const Expr& tile, const Expr& in_strip, int64_t rows) {
        const Expr row = rows_.first + in_strip;
        stage(row, rows, slab);
        // Innermost, so that a tile's rows stay in L1 and its results lie side by side.
        for_each_in(b_, group_, panels_, [&](const Expr& panel) {
          panel_number_ = panel;
          panel_ = b_.advance(e_.matrix(1, batch_), panel * panel_size());
          std::vector<Value> sums;
          multiply(tile - block_.first, row, rows, slab).for_each([&](int64_t, int64_t, Value sum) {
            sums.push_back(sum);
          });
          if (slabs_.count != 1) add_earlier_slabs(sums, in_strip, slab);
          b_.when(b_.where_less(slabs_.count - 2, slab), [&] { finish(row, sums); });
        });
      });
    });
  }

  /// The partial sums are [row in the block, panel in the group, column].
  void add_earlier_slabs(std::vector<Value>& sums, const Expr& row, const Expr& slab) {
    const Expr first =
        (row - tiles_.first_row(block_.first)) * most_panels_ + panel_number_ - group_.first;
    const auto slot = [&](int64_t i) {
      return (first + i / vectors_ * most_panels_) * width_ + i % vectors_ * lanes_ + lane_;
    };
    std::vector<loops::Variable> totals;
    for (const Value sum : sums)
      totals.push_back(b_.variable(b_.convert(sum, partial_sums_.element)));
    b_.when(b_.where_less(0, slab), [&] {
      for (int64_t i = 0; i < std::ssize(sums); ++i)
        b_.assign(totals[i], b_.load(partial_sums_, slot(i)) + b_.read(totals[i]));
    });
    b_.when(b_.where_less(slab, slabs_.count - 1), [&] {
      for (int64_t i = 0; i < std::ssize(sums); ++i)
        b_.store(partial_sums_, slot(i), b_.read(totals[i]));
    });
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = b_.convert(b_.read(totals[i]), dtype_);
  }

  Expr panel_size() const { return operands_.extent(c_.depth * c_.taps); }

  /// A stretch of k within one tap.
  struct Run {
    Expr tap;
    Expr start;
  };

  Run run_at(const Expr& slab, const Expr& position) const {
    const Expr number = slab * slabs_.runs_per_slab + position;
    return {number / slabs_.runs_per_tap, number % slabs_.runs_per_tap * slabs_.run};
  }

  Expr runs_in(const Expr& slab) const {
    return min(slabs_.runs_per_slab, slabs_.runs_per_tap * c_.taps - slab * slabs_.runs_per_slab);
  }

  std::vector<Contraction::RowReader> readers_of(const Expr& row, int64_t rows,
                                                 const Expr& tap) const {
    std::vector<Contraction::RowReader> readers(rows);
    for (int64_t r = 0; r < rows; ++r) readers[r] = contraction_.left(batch_, row + r, tap);
    return readers;
  }

  /// The extra line keeps the rows out of each other's cache sets.
  Expr stage_stride() const {
    const int64_t line = kAlignment / size_of(operands_.left);
    return round_up(slabs_.run * slabs_.runs_per_slab, line) + line;
  }

  /// Ever shorter vectors take the end of a run, since x86 has no quick masks for bytes before
  /// AVX-512.
  void stage(const Expr& row, int64_t rows, const Expr& slab) {
    if (!operands_.are_staged) return;
    b_.loop(runs_in(slab), [&](const Expr& i) {
      const Run run = run_at(slab, i);
      const auto readers = readers_of(row, rows, run.tap);
      Expr done;
      for (auto width = static_cast<int>(b_.target().vector_bytes / size_of(operands_.left));
           width > 0; width /= 2) {
        const Expr vectors = (slabs_.run - done) / width;
        b_.loop(vectors, [&](const Expr& vector) {
          const Expr k = done + vector * width + b_.lane(width, width);
          for (int64_t r = 0; r < rows; ++r) {
            b_.store(stage_, stage_stride() * r + i * slabs_.run + k,
                     b_.convert(readers[r](run.start + k), operands_.left));
          }
        });
        done += vectors * width;
      }
    });
  }

  Tile multiply(const Expr& tile_number, const Expr& row, int64_t rows, const Expr& slab) {
    if (operands_.block_bits != 0)
      return multiply_blocks(b_, blocks_from(row, tile_number), rows, vectors_);
    // By all the rows, so that a row's result does not depend on its tile.
    const int64_t all = c_.rows.is_constant() ? c_.rows.value() : tuning::kIndependentSums;
    const int64_t copies = std::clamp<int64_t>(tuning::kIndependentSums / (all * vectors_), 1, 4);
    Tile tile(b_, dtype_, rows, vectors_, copies);
    const auto accumulate = [&](const Expr& position, const Expr& depth, const Tile::Reader& left,
                                int64_t unroll) {
      const Run run = run_at(slab, position);
      const Expr first = run.tap * c_.depth + run.start;
      const Expr before = position * slabs_.run;
      tile.accumulate(
          depth / operands_.step, left, weight_reader(first, run.tap),
          [&](const Expr& step, int64_t count) {
            prefetch(slab, first - before, tile_number, before / operands_.step + step, count);
          },
          unroll);
    };

    const Expr lane = b_.lane(static_cast<int>(operands_.step), operands_.step);
    if (operands_.are_staged) {
      accumulate(
          0, runs_in(slab) * slabs_.run,
          [&](int64_t r, const Expr& step) {
            return b_.load(stage_, stage_stride() * r + step * operands_.step + lane);
          },
          0);
      return tile;
    }
    b_.loop(runs_in(slab), [&](const Expr& i) {
      const Run run = run_at(slab, i);
      const auto readers = readers_of(row, rows, run.tap);
      accumulate(
          i, c_.depth % slabs_.run == 0 ? slabs_.run : min(slabs_.run, c_.depth - run.start),
          [&](int64_t r, const Expr& k) {
            return readers[r](run.start + k * operands_.step + lane);
          },
          contraction_.unroll);
    });
    return tile;
  }

  /// The number of tiles shows only in a call. So each fetches all that it will soon read, as a
  /// lone one must, and one line in each block of the next group, which is enough if they are many.
  BlockFactors blocks_from(const Expr& row, const Expr& tile_number) {
    const int64_t lines = operands_.block_bits;
    const auto prefetch = [=, this](const loops::Pointer& levels) {
      for (int64_t line = 0; line < lines; ++line)
        b_.prefetch(levels, tuning::kLeastBytesAhead + (line * kAlignment));
      if (std::min(most_tiles_, high_estimate(tiles_.count())) >= lines)
        b_.prefetch(levels, group_.count * panel_size() + tile_number % lines * kAlignment);
    };
    return {e_.matrix(0, batch_),   e_.matrix(1, batch_),
            e_.matrix(2, batch_),   c_.depth.value() / graph::kBlock,
            operands_.block_bits,   row,
            panel_number_ * width_, prefetch};
  }

  /// For the steps from row `first` of the panel.
  Tile::Reader weight_reader(const Expr& first, const Expr& tap) {
    const Expr start = operands_.extent(first);
    if (!operands_.are_int4) {
      const int width = lanes_ * static_cast<int>(operands_.step);
      return [=, this, lane = b_.lane(width, width)](int64_t v, const Expr& step) {
        const Expr at = start + operands_.extent(step * operands_.step) + v * width + lane;
        return b_.convert(b_.load(panel_, at), operands_.right);
      };
    }
    const loops::Pointer scales = e_.dense(e_.anchor().operand(2));
    std::vector<Value> affine;  // the scales, and then the values of level 0
    for (int64_t v = 0; v < 2 * vectors_; ++v) {
      const Expr at = (panel_number_ * c_.taps + tap) * 2 * width_ + v * lanes_ + lane_;
      affine.push_back(b_.convert(b_.load(scales, at), dtype_));
    }
    return [=, this](int64_t v, const Expr& k) {
      const Value pair =
          b_.convert(b_.load(panel_, start + k / 2 * width_ + v * lanes_ + lane_), DType::I32);
      const Value level = (k % 2).value() == 0 ? pair & 15 : pair >> 4;
      return mul_add(b_.convert(level, dtype_), affine[v], affine[vectors_ + v]);
    };
  }

  /// Each tile of a block fetches its share of the slab after this one, a little in every step.
  /// Weights lie in the order of their use, so after the last slab come the next layer's.
  /// With panels of 16 columns and 4 tiles, a step reads 16 weights and fetches 4: tile 2 at step
  /// 10 of 512 asks for those from (2 * 512 + 10) * 4. `is_last` is 0 or 1, and moves `next` from
  /// this panel's next slab to the start of the panel in the same place of the next group.
  void prefetch(const Expr& slab, const Expr& first_row, const Expr& tile_number, const Expr& step,
                int64_t count) {
    if (weights_->known == graph::Known::WhenCalled || e_.strip()) return;
    const int64_t per_step = operands_.extent(operands_.step).value();
    const Expr slab_start = operands_.extent(first_row);
    if (tiles_.count() == 1) {  // each weight is used once, so it need only be on its way
      const int64_t ahead = std::max(tuning::kStepsAhead * per_step,
                                     tuning::kLeastBytesAhead / size_of(operands_.weights));
      prefetch_share(b_, b_.advance(panel_, slab_start + ahead), per_step, 1, step, count);
      return;
    }
    const Expr steps = slabs_.run * slabs_.runs_per_slab / operands_.step;
    const Expr is_last = (slab + 1) / slabs_.count;
    const Expr next =
        is_last * group_.count * panel_size() + (1 - is_last) * (slab_start + steps * per_step);
    const bool is_fixed = tiles_.count().is_constant() && grid_.down.is_constant();
    const Expr tiles = is_fixed ? tiles_.count() / grid_.down : block_.count;
    prefetch_share(b_, b_.advance(panel_, next), per_step, tiles, tile_number * steps + step,
                   count);
  }

  /// `sums` are [row, vector]. Only the last panel can need masks, which slow every store.
  void finish(const Expr& row, const std::vector<Value>& sums) {
    const Expr whole = c_.columns / width_;
    if (whole != 0)
      b_.when(b_.where_less(panel_number_, whole),
              [&] { finish(row, sums, panel_number_, width_); });
    if (whole == panels_) return;
    b_.when(b_.where_less(whole - 1, panel_number_),
            [&] { finish(row, sums, whole, c_.columns % width_); });
  }

  void finish(const Expr& row, const std::vector<Value>& sums, const Expr& panel,
              const Expr& count) {
    std::vector<Lanes> columns;
    for (int64_t start = 0; start < width_ && !always_le(count, start); start += lanes_)
      columns.push_back(vector_at(b_, start, count, lanes_));
    std::vector<Finished> finished;
    for (int64_t r = 0; r < std::ssize(sums) / vectors_; ++r) {
      for (int64_t v = 0; v < std::ssize(columns); ++v) {
        finished.push_back(
            {contraction_.result_index(batch_, row + r, panel * width_ + columns[v].position),
             sums[(r * vectors_) + v], columns[v].mask});
      }
    }
    if (!finished.empty()) e_.finish(finished);
  }

  Emitter& e_;
  loops::Builder& b_;
  Contraction contraction_;
  const Contraction::Sizes& c_;
  graph::Value weights_;
  Operands operands_;
  DType dtype_;
  int lanes_;
  int64_t width_;  // of a panel
  int64_t vectors_;
  Slabs slabs_;
  Span rows_;
  RowTiles tiles_;
  Expr panels_;
  int64_t most_tiles_;   // in a block
  int64_t most_panels_;  // in a group
  ProductGrid grid_;
  loops::Pointer partial_sums_;
  loops::Pointer stage_;  // [row of the tile, k within the slab]

  // Of the block being written.
  Index batch_;
  Span block_;  // of tiles
  Span group_;  // of panels
  Expr panel_number_;
  loops::Pointer panel_;
  Expr lane_;
};

}  // namespace

// For example, [128, 3072] by [3072, 768] in float32, with AVX2 and 512 KiB of L2: a tile is 6 rows
// of a panel of 16 columns. The 9 MiB of weights do not stay cached, so blocks are tall, and all
// rows form one. A slab is 512 steps, and a quarter of L2 holds that of 4 panels.
Plan plan_contraction(graph::Value product, const Contraction::Sizes& sizes, const Target& target) {
  const Operands operands(product, target);
  const Slabs slabs(sizes, target, operands);
  // A slab and the prefetched next one take half of L2. One that is read once need not fit.
  const int64_t column_bytes =
      high_estimate(slabs.run * slabs.runs_per_slab) * size_of(operands.weights);
  const int64_t fitting =
      slabs.count == 1 ? INT64_MAX : target.l2_bytes / 4 / std::max<int64_t>(column_bytes, 1);
  return {.tile_rows = operands.most_rows(target),
          .block_rows = weights_stay_cached(sizes, target, operands) ? tuning::kShortBlock
                                                                     : tuning::kTallBlock,
          .block_columns = std::max(std::min(fitting, tuning::kColumnsPerBlock), operands.width),
          .fewest_tiles = fewest_tiles(target)};
}

Tilings tile_contraction(Emitter& e, Contraction contraction, std::string kind) {
  const auto kernel = std::make_shared<ContractionKernel>(e, std::move(contraction));
  e.describe(std::move(kind), kernel->decisions());
  return {{kernel->grid(), kernel->cost(), std::bind_front(&ContractionKernel::emit, kernel)}};
}

}  // namespace afterglow::kernels
