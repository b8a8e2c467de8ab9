// A task is one group of panels of weights against one block of rows. The panels stream from L2
// through the register tiles while the next are prefetched from memory. A group too deep for L2 is
// taken in slabs, with the partial sums kept in scratch.
#include "schedule/contraction.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/format.h"
#include "loops/math.h"
#include "schedule/iteration.h"
#include "schedule/tile.h"
#include "schedule/views.h"

namespace afterglow::schedule {
namespace {

using loops::Value;

int64_t ceiling(int64_t a, int64_t b) { return (a + b - 1) / b; }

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

Blocking choose_blocking(const Contraction& c, const loops::Target& target, DType dtype,
                         int64_t width) {
  Blocking plan{.width = width, .run = c.depth, .runs_per_tap = 1, .runs_per_slab = 1};
  const int64_t rows = std::max<int64_t>(estimate(c.rows), 1);
  const int64_t depth = std::max<int64_t>(estimate(c.depth), 1);
  const int64_t most_rows = tile_rows(target, width / target.lanes(dtype));
  plan.tile_rows =
      c.rows.is_constant() && rows < 4 * most_rows ? even_share(rows, most_rows) : most_rows;

  // Each thread gets a contiguous share of the tasks, so the outer loop decides whether threads
  // split the weights or the rows. They split whichever is larger, and all read the other.
  const int64_t panels = ceiling(std::max<int64_t>(estimate(c.columns), 1), width);
  const int64_t weight_bytes = panels * width * c.taps * depth * size_of(dtype);
  const bool weights_stay_cached = weight_bytes <= target.l2_bytes / 2;
  plan.panels_outermost = !weights_stay_cached && panels * width * c.taps > rows;

  // Tall blocks spread the cost of fetching a panel, and short ones keep their rows in L1.
  constexpr int64_t kTallBlock = 256;
  constexpr int64_t kShortBlock = 48;
  constexpr int64_t kFewestTasks = 8;
  const int64_t batches = std::max<int64_t>(estimate(numel(c.batch)), 1);
  const int64_t tiles = ceiling(rows, plan.tile_rows);
  const int64_t blocks_wanted = ceiling(kFewestTasks, panels * batches);
  const int64_t block_rows = weights_stay_cached
                                 ? kShortBlock
                                 : std::clamp(rows / blocks_wanted, +kShortBlock, +kTallBlock);
  plan.tiles = even_share(tiles, ceiling(block_rows, plan.tile_rows));
  plan.group = panels_per_task(panels, width, batches * ceiling(tiles, plan.tiles));

  // A slab and the prefetched next one take half of L2.
  const int64_t slab_depth =
      std::min<int64_t>(target.l2_bytes / 4 / (plan.group * width * size_of(dtype)), 1024);
  if (plan.tiles == 1 && c.rows.is_constant()) {
    plan.runs_per_slab = c.taps;  // nothing is read twice
  } else if (depth > slab_depth) {
    plan.run = even_share(depth, slab_depth);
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
        dtype_(weights_.dtype()),
        lanes_(b_.target().lanes(dtype_)),
        plan_(choose_blocking(c, b_.target(), dtype_, weights_.size(-1).value())),
        vectors_(plan_.width / lanes_),
        block_rows_(plan_.tiles * plan_.tile_rows),
        panels_(ceil_div(c.columns, plan_.width)) {}

  void emit() {
    if (plan_.slabs != 1)
      partial_sums_ = b_.scratch(dtype_, block_rows_ * plan_.group * plan_.width);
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
    // A core does about this many multiply-adds in the time of one elementwise element.
    constexpr int64_t kProductsPerElement = 32;
    const Expr cost = min(c_.rows, block_rows_) * plan_.group * plan_.width * c_.taps * c_.depth;
    const Shape grid = pick(joined(c_.batch, {blocks, groups}), order);
    parallel_for_each(b_, grid, cost / kProductsPerElement, [&](const Index& at) {
      const Index task = pick(at, inverse_permutation(order));
      batch_ = trimmed(task, 0, 2);
      emit_task(task[task.size() - 2], task.back());
    });
  }

  std::string decisions() const {
    return fmt::format("tile {}x{}, blocks of {}x{}{}", plan_.tile_rows, plan_.width, block_rows_,
                       plan_.group * plan_.width,
                       plan_.slabs == 1 ? "" : fmt::format(", {} slabs", plan_.slabs));
  }

 private:
  void emit_task(const Expr& block, const Expr& group) {
    lane_ = b_.lane(lanes_, lanes_);
    if (plan_.slabs == 1) {
      for_each_row_tile(block, [&](const Expr& row, int64_t rows) {
        for_each_panel(group, [&](const Expr&) {
          multiply(block, row, rows, 0).for_each([&](int64_t r, int64_t v, Value sum) {
            finish(row + r, v, sum);
          });
        });
      });
      return;
    }

    const Expr first = block * block_rows_;
    const auto slot = [&](const Expr& row, const Expr& panel, int64_t v) {
      return ((row - first - group) * plan_.group + panel) * plan_.width + v * lanes_ + lane_;
    };
    b_.loop(partial_sums_.size / lanes_, [&](const Expr& i) {
      b_.store(partial_sums_, i * lanes_ + lane_, b_.literal(dtype_, 0));
    });
    b_.loop(plan_.slabs, [&](const Expr& slab) {
      for_each_row_tile(block, [&](const Expr& row, int64_t rows) {
        for_each_panel(group, [&](const Expr& panel) {
          multiply(block, row, rows, slab).for_each([&](int64_t r, int64_t v, Value sum) {
            const Expr at = slot(row + r, panel, v);
            b_.store(partial_sums_, at, b_.load(partial_sums_, at) + sum);
          });
        });
      });
    });
    b_.partial_loop(c_.rows, first, min(first + block_rows_, c_.rows), [&](const Expr& row) {
      for_each_panel(group, [&](const Expr& panel) {
        for (int64_t v = 0; v < vectors_; ++v)
          finish(row, v, b_.load(partial_sums_, slot(row, panel, v)));
      });
    });
  }

  /// Innermost, so that a tile's rows stay in L1 and its results lie side by side.
  void for_each_panel(const Expr& group, const loops::Builder::Body& body) {
    for_each_in_group(b_, panels_, plan_.group, group, [&](const Expr& panel) {
      const Shape batch = trimmed(weights_.shape(), 0, weights_.rank() - std::ssize(batch_));
      const Expr number = flatten(broadcast_index(batch_, batch), batch) * panels_ + panel;
      panel_ = b_.advance(e_.dense(weights_), number * panel_size());
      columns_.clear();
      for (int64_t v = 0; v < vectors_; ++v) {
        columns_.push_back(vector_at(b_, panel * plan_.width + v * lanes_, c_.columns, lanes_));
      }
      body(panel);
    });
  }

  Expr panel_size() const { return c_.depth * c_.taps * plan_.width; }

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

  Tile multiply(const Expr& block, const Expr& row, int64_t rows, const Expr& slab) {
    Tile tile(b_, dtype_, rows, vectors_);
    const Expr first_run = slab * plan_.runs_per_slab;
    const Expr runs = plan_.runs_per_tap * c_.taps;
    b_.loop(min(plan_.runs_per_slab, runs - first_run), [&](const Expr& i) {
      const Expr tap = (first_run + i) / plan_.runs_per_tap;
      const Expr start = (first_run + i) % plan_.runs_per_tap * plan_.run;
      std::vector<Contraction::RowReader> readers(rows);
      for (int64_t r = 0; r < rows; ++r) readers[r] = c_.left(batch_, row + r, tap);
      const Expr base = (tap * c_.depth + start) * plan_.width;
      const bool even = c_.depth % plan_.run == 0;
      tile.accumulate(
          even ? plan_.run : min(plan_.run, c_.depth - start),
          [&](int64_t r, const Expr& k) { return readers[r](start + k); },
          [&](int64_t v, const Expr& k) {
            return b_.load(panel_, base + k * plan_.width + v * lanes_ + lane_);
          },
          [&](const Expr& k, int64_t count) {
            const Expr tile_number = row / plan_.tile_rows - block * plan_.tiles;
            prefetch(slab, base - i * plan_.run * plan_.width, tile_number, i * plan_.run + k,
                     count);
          },
          c_.unroll);
    });
    return tile;
  }

  /// Each tile of a block fetches its share of the slab after this one, a little in every step.
  /// Weights lie in the order of their use, so after the last slab come the next layer's.
  void prefetch(const Expr& slab, const Expr& slab_start, const Expr& tile_number, const Expr& step,
                int64_t count) {
    if (weights_->known == graph::Known::WhenCalled) return;
    if (plan_.tiles == 1) {  // each weight is used once, so it need only be on its way
      constexpr int64_t kStepsAhead = 64;
      prefetch_share(b_, b_.advance(panel_, slab_start + kStepsAhead * plan_.width), plan_.width, 1,
                     step, count);
      return;
    }
    const Expr steps = plan_.run * plan_.runs_per_slab;
    const Expr is_last = (slab + 1) / plan_.slabs;
    const Expr next =
        is_last * plan_.group * panel_size() + (1 - is_last) * (slab_start + steps * plan_.width);
    const Expr tiles = min(ceil_div(c_.rows, plan_.tile_rows), plan_.tiles);
    prefetch_share(b_, b_.advance(panel_, next), plan_.width, tiles, tile_number * steps + step,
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
  DType dtype_;
  int lanes_;
  Blocking plan_;
  int64_t vectors_;
  int64_t block_rows_;
  Expr panels_;
  loops::Pointer partial_sums_;

  // Of the task being written.
  Index batch_;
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

}  // namespace afterglow::schedule
