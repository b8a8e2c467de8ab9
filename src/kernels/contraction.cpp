// A task is one group of panels of weights against one block of rows. The panels stream from L2
// through the register tiles while the next are prefetched from memory. A group too deep for L2 is
// taken in slabs, with the partial sums kept in scratch.
//
// Narrow weights are decoded as they are loaded. A tile's narrow rows are first staged: copied into
// scratch in the type that the tile multiplies, once for all the panels of the group. Quantized
// blocks come ready to multiply.
#include "kernels/contraction.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/format.h"
#include "graph/blocks.h"
#include "graph/views.h"
#include "kernels/blocks.h"
#include "kernels/iteration.h"
#include "kernels/sums.h"
#include "kernels/tile.h"
#include "loops/math.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using loops::Value;

int64_t ceiling(int64_t a, int64_t b) { return (a + b - 1) / b; }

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
    const bool is_widened = !is_float(sums) && step == 2;
    left = is_widened ? DType::I16 : product.operand(0).dtype();
    right = is_widened ? DType::I16 : weights;
    if (const DotInstruction* dot = target.dot(left)) temporaries = dot->temporaries;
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

struct Blocking {
  int64_t width;      // of a panel
  int64_t group;      // panels in a task
  int64_t tile_rows;  // in registers
  int64_t tiles;      // in a block of rows
  Expr run;           // steps of k in one inner loop; a tap is a whole number of runs
  Expr runs_per_tap;
  int64_t runs_per_slab;
  Expr slabs;
  bool panels_outermost;
};

/// For example, [128, 3072] by [3072, 768] in float32, with AVX2 and 512 KiB of L2: a tile is 6
/// rows of a panel of 16 columns, so there are 48 panels. The 9 MiB of weights do not stay cached,
/// so all 22 tiles form one block, and the threads split the panels, 4 to a task. A quarter of L2
/// holds 512 steps of those 4 panels, so the depth takes 6 slabs.
Blocking choose_blocking(const Contraction& c, const Target& target, const Operands& operands) {
  const int64_t width = operands.width;
  const DType dtype = operands.weights;
  Blocking plan{.width = width, .run = c.depth, .runs_per_tap = 1, .runs_per_slab = 1};
  const int64_t rows = std::max<int64_t>(estimate(c.rows), 1);
  const int64_t depth = std::max<int64_t>(estimate(c.depth), 1);
  const int64_t most_rows =
      std::min(tile_rows(target, width / target.lanes(operands.sums), operands.temporaries),
               operands.block_bits == 0 ? tuning::kMostTileRows : tuning::kMostBlockTileRows);
  plan.tile_rows =
      c.rows.is_constant() && rows < 4 * most_rows ? even_share(rows, most_rows) : most_rows;

  // Each thread gets a contiguous share of the tasks, so the outer loop decides whether threads
  // split the weights or the rows. They split whichever is larger, and all read the other.
  const int64_t panels = ceiling(std::max<int64_t>(estimate(c.columns), 1), width);
  const int64_t weight_bytes = panels * width * c.taps * depth * size_of(dtype);
  const bool weights_stay_cached = weight_bytes <= target.l2_bytes / 2;
  plan.panels_outermost = !weights_stay_cached && panels * width * c.taps > rows;

  const int64_t batches = std::max<int64_t>(estimate(numel(c.batch)), 1);
  const int64_t tiles = ceiling(rows, plan.tile_rows);
  const int64_t blocks_wanted = ceiling(tuning::kFewestTasks, panels * batches);
  const int64_t block_rows =
      weights_stay_cached
          ? tuning::kShortBlock
          : std::clamp(rows / blocks_wanted, tuning::kShortBlock, tuning::kTallBlock);
  plan.tiles = even_share(tiles, ceiling(block_rows, plan.tile_rows));
  plan.group = panels_per_task(panels, width, batches * ceiling(tiles, plan.tiles));

  // A slab and the prefetched next one take half of L2, and a tile's rows stay in L1.
  const int64_t row_bytes = size_of(operands.left) == 8 ? 8192 : 4096;
  const int64_t slab_depth = std::min(target.l2_bytes / 4 / (plan.group * width * size_of(dtype)),
                                      row_bytes / size_of(operands.left));
  // A tile cuts up one long run itself, but not many short ones.
  const bool has_long_chain = c.taps > 1 && c.taps * depth > 8 * kLongestChain;
  if (operands.block_bits != 0 || (plan.tiles == 1 && c.rows.is_constant() && !has_long_chain)) {
    plan.runs_per_slab = c.taps;  // the weights are small, or none is read twice
  } else if (depth > slab_depth) {
    const bool must_divide = operands.are_staged || operands.are_int4;
    plan.run = must_divide ? dividing_run(depth, slab_depth, std::max<int64_t>(operands.step, 2))
                           : even_share(depth, slab_depth);
    plan.runs_per_tap = ceil_div(c.depth, plan.run);
  } else {
    plan.runs_per_slab = even_share(c.taps, slab_depth / depth);
  }
  plan.slabs = ceil_div(plan.runs_per_tap * c.taps, plan.runs_per_slab);
  return plan;
}

class ContractionKernel {
 public:
  ContractionKernel(Emitter& e, const Contraction& c)
      : e_(e),
        b_(e.builder()),
        c_(c),
        weights_(e.anchor().operand(1)),
        operands_(e.anchor(), b_.target()),
        dtype_(operands_.sums),
        lanes_(b_.target().lanes(dtype_)),
        plan_(choose_blocking(c, b_.target(), operands_)),
        vectors_(plan_.width / lanes_),
        block_rows_(plan_.tiles * plan_.tile_rows),
        panels_(ceil_div(c.columns, plan_.width)) {}

  void emit() {
    if (plan_.slabs != 1) {
      partial_sums_ = b_.scratch(accumulator_type(Fn::Add, dtype_, plan_.slabs),
                                 block_rows_ * plan_.group * plan_.width);
    }
    if (operands_.are_staged) stage_ = b_.scratch(operands_.left, stage_stride() * plan_.tile_rows);
    const Expr groups = ceil_div(panels_, plan_.group);
    const Expr blocks = ceil_div(c_.rows, block_rows_);
    // [batch..., block, group], with the block moved to its place among the loops.
    Ints order = axis_range(0, std::ssize(c_.batch) + 2);
    const auto block_axis = order.end() - 2;
    if (plan_.panels_outermost) {
      std::iter_swap(block_axis, block_axis + 1);
    } else if (c_.is_interleaved) {
      std::rotate(order.begin(), block_axis, block_axis + 1);
    }
    const Expr rows = max(min(c_.rows, block_rows_), tuning::kFewestRowsCounted);
    const Expr cost = rows * plan_.group * plan_.width * c_.taps * c_.depth;
    const Shape grid = pick(joined(c_.batch, {blocks, groups}), order);
    parallel_for_each(b_, grid, cost / tuning::kProductsPerElement, [&](const Index& at) {
      const Index task = pick(at, inverse_permutation(order));
      batch_ = trimmed(task, 0, 2);
      emit_task(task[task.size() - 2], task.back());
    });
  }

  std::string decisions() const {
    const DType given = e_.anchor().operand(0).dtype();
    std::string types =
        fmt::format("{} by {}, ", given, operands_.are_int4 ? "u4" : to_string(operands_.weights));
    if (operands_.block_bits != 0)
      types = fmt::format("blocks of i8 by u{}, ", operands_.block_bits);
    const bool is_plain = given == dtype_ && operands_.weights == dtype_;
    return fmt::format("{}tile {}x{}, blocks of {}x{}{}", is_plain ? "" : types, plan_.tile_rows,
                       plan_.width, block_rows_, plan_.group * plan_.width,
                       plan_.slabs == 1 ? "" : fmt::format(", {} slabs", plan_.slabs));
  }

 private:
  void emit_task(const Expr& block, const Expr& group) {
    lane_ = b_.lane(lanes_, lanes_);
    if (plan_.slabs == 1) {
      for_each_row_tile(block, [&](const Expr& row, int64_t rows) {
        stage(row, rows, 0);
        for_each_panel(group, [&](const Expr&) {
          multiply(block, row, rows, 0).for_each([&](int64_t r, int64_t v, Value sum) {
            finish(row + r, v, sum);
          });
        });
      });
      return;
    }

    const Expr first = block * block_rows_;
    // The partial sums are [row in the block, panel in the group, column]. `panel` counts from the
    // product's first: with groups of 4, panel 9 is in group 2, and row r has it at 4 * r + 1.
    const auto slot = [&](const Expr& row, const Expr& panel, int64_t v) {
      return ((row - first - group) * plan_.group + panel) * plan_.width + v * lanes_ + lane_;
    };
    b_.loop(partial_sums_.size / lanes_, [&](const Expr& i) {
      b_.store(partial_sums_, i * lanes_ + lane_, b_.literal(partial_sums_.element, 0));
    });
    b_.loop(plan_.slabs, [&](const Expr& slab) {
      for_each_row_tile(block, [&](const Expr& row, int64_t rows) {
        stage(row, rows, slab);
        for_each_panel(group, [&](const Expr& panel) {
          multiply(block, row, rows, slab).for_each([&](int64_t r, int64_t v, Value sum) {
            const Expr at = slot(row + r, panel, v);
            b_.store(partial_sums_, at,
                     b_.load(partial_sums_, at) + b_.convert(sum, partial_sums_.element));
          });
        });
      });
    });
    b_.partial_loop(c_.rows, first, min(first + block_rows_, c_.rows), [&](const Expr& row) {
      for_each_panel(group, [&](const Expr& panel) {
        for (int64_t v = 0; v < vectors_; ++v)
          finish(row, v, b_.convert(b_.load(partial_sums_, slot(row, panel, v)), dtype_));
      });
    });
  }

  /// Innermost, so that a tile's rows stay in L1 and its results lie side by side.
  void for_each_panel(const Expr& group, const loops::Builder::Body& body) {
    for_each_in_group(b_, panels_, plan_.group, group, [&](const Expr& panel) {
      panel_number_ = panel;
      panel_ = b_.advance(e_.matrix(1, batch_), panel * panel_size());
      columns_.clear();
      for (int64_t v = 0; v < vectors_; ++v) {
        columns_.push_back(vector_at(b_, panel * plan_.width + v * lanes_, c_.columns, lanes_));
      }
      body(panel);
    });
  }

  Expr panel_size() const { return operands_.extent(c_.depth * c_.taps); }

  /// The block's whole tiles. The last block also takes the rows that are left over.
  void for_each_row_tile(const Expr& block, const std::function<void(const Expr&, int64_t)>& body) {
    const Expr whole = c_.rows / plan_.tile_rows;
    b_.partial_loop(whole, block * plan_.tiles, min((block + 1) * plan_.tiles, whole),
                    [&](const Expr& tile) { body(tile * plan_.tile_rows, plan_.tile_rows); });
    const Expr rest = c_.rows % plan_.tile_rows;
    if (rest == 0) return;
    b_.when(b_.where_less(c_.rows - 1, (block + 1) * block_rows_),
            [&] { for_each_remainder(b_, c_.rows, plan_.tile_rows, body); });
  }

  /// A stretch of k within one tap.
  struct Run {
    Expr tap;
    Expr start;
  };

  Run run_at(const Expr& slab, const Expr& position) const {
    const Expr number = slab * plan_.runs_per_slab + position;
    return {number / plan_.runs_per_tap, number % plan_.runs_per_tap * plan_.run};
  }

  Expr runs_in(const Expr& slab) const {
    return min(plan_.runs_per_slab, plan_.runs_per_tap * c_.taps - slab * plan_.runs_per_slab);
  }

  std::vector<Contraction::RowReader> readers_of(const Expr& row, int64_t rows,
                                                 const Expr& tap) const {
    std::vector<Contraction::RowReader> readers(rows);
    for (int64_t r = 0; r < rows; ++r) readers[r] = c_.left(batch_, row + r, tap);
    return readers;
  }

  /// The extra line keeps the rows out of each other's cache sets.
  Expr stage_stride() const {
    const int64_t line = kAlignment / size_of(operands_.left);
    return round_up(plan_.run * plan_.runs_per_slab, line) + line;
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
        const Expr vectors = (plan_.run - done) / width;
        b_.loop(vectors, [&](const Expr& vector) {
          const Expr k = done + vector * width + b_.lane(width, width);
          for (int64_t r = 0; r < rows; ++r) {
            b_.store(stage_, stage_stride() * r + i * plan_.run + k,
                     b_.convert(readers[r](run.start + k), operands_.left));
          }
        });
        done += vectors * width;
      }
    });
  }

  Tile multiply(const Expr& block, const Expr& row, int64_t rows, const Expr& slab) {
    const Expr tile_number = row / plan_.tile_rows - block * plan_.tiles;
    if (operands_.block_bits != 0)
      return multiply_blocks(b_, blocks_from(row, tile_number), rows, vectors_);
    // Only where all rows are in one tile, so that a row's result does not depend on its place.
    const int64_t copies =
        c_.rows == rows ? std::clamp<int64_t>(tuning::kIndependentSums / (rows * vectors_), 1, 4)
                        : 1;
    Tile tile(b_, dtype_, rows, vectors_, copies);
    const auto accumulate = [&](const Expr& position, const Expr& depth, const Tile::Reader& left,
                                int64_t unroll) {
      const Run run = run_at(slab, position);
      const Expr first = run.tap * c_.depth + run.start;
      const Expr before = position * plan_.run;
      tile.accumulate(
          depth / operands_.step, left, weight_reader(first, run.tap),
          [&](const Expr& step, int64_t count) {
            prefetch(slab, first - before, tile_number, before / operands_.step + step, count);
          },
          unroll);
    };

    if (operands_.are_staged) {
      const Expr lane = b_.lane(static_cast<int>(operands_.step), operands_.step);
      accumulate(
          0, runs_in(slab) * plan_.run,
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
          i, c_.depth % plan_.run == 0 ? plan_.run : min(plan_.run, c_.depth - run.start),
          [&](int64_t r, const Expr& k) { return readers[r](run.start + k); }, c_.unroll);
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
      if (plan_.tiles >= lines)
        b_.prefetch(levels, plan_.group * panel_size() + tile_number % lines * kAlignment);
    };
    return {e_.matrix(0, batch_),        e_.matrix(1, batch_),
            e_.matrix(2, batch_),        c_.depth.value() / graph::kBlock,
            operands_.block_bits,        row,
            panel_number_ * plan_.width, prefetch};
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
      const Expr at = (panel_number_ * c_.taps + tap) * 2 * plan_.width + v * lanes_ + lane_;
      affine.push_back(b_.convert(b_.load(scales, at), dtype_));
    }
    return [=, this](int64_t v, const Expr& k) {
      const Value pair =
          b_.convert(b_.load(panel_, start + k / 2 * plan_.width + v * lanes_ + lane_), DType::I32);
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
    if (weights_->known == graph::Known::WhenCalled) return;
    const int64_t per_step = operands_.extent(operands_.step).value();
    const Expr slab_start = operands_.extent(first_row);
    if (plan_.tiles == 1) {  // each weight is used once, so it need only be on its way
      const int64_t ahead = std::max(tuning::kStepsAhead * per_step,
                                     tuning::kLeastBytesAhead / size_of(operands_.weights));
      prefetch_share(b_, b_.advance(panel_, slab_start + ahead), per_step, 1, step, count);
      return;
    }
    const Expr steps = plan_.run * plan_.runs_per_slab / operands_.step;
    const Expr is_last = (slab + 1) / plan_.slabs;
    const Expr next =
        is_last * plan_.group * panel_size() + (1 - is_last) * (slab_start + steps * per_step);
    const Expr tiles = min(ceil_div(c_.rows, plan_.tile_rows), plan_.tiles);
    prefetch_share(b_, b_.advance(panel_, next), per_step, tiles, tile_number * steps + step,
                   count);
  }

  void finish(const Expr& row, int64_t vector, Value sum) {
    const auto& [column, mask] = columns_[vector];
    e_.finish(c_.result_index(batch_, row, column), sum, mask);
  }

  Emitter& e_;
  loops::Builder& b_;
  const Contraction& c_;
  graph::Value weights_;
  Operands operands_;
  DType dtype_;
  int lanes_;
  Blocking plan_;
  int64_t vectors_;
  int64_t block_rows_;
  Expr panels_;
  loops::Pointer partial_sums_;
  loops::Pointer stage_;  // [row of the tile, k within the slab]

  // Of the task being written.
  Index batch_;
  Expr panel_number_;
  loops::Pointer panel_;
  Expr lane_;
  std::vector<Lanes> columns_;
};

}  // namespace

void emit_contraction(Emitter& e, const Contraction& contraction, std::string kind) {
  ContractionKernel kernel(e, contraction);
  kernel.emit();
  e.describe(std::move(kind), kernel.decisions());
}

}  // namespace afterglow::kernels
