// Channels go in the lanes. A run of neighbouring outputs stays in registers while the window
// slides along it, so each input is loaded once for all the outputs that see it.
#include <algorithm>
#include <map>
#include <memory>

#include "base/format.h"
#include "kernels/generators.h"
#include "kernels/grid.h"
#include "kernels/iteration.h"
#include "kernels/sums.h"
#include "loops/lanes.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using graph::Op;
using loops::Value;

/// Where the length varies, a short example must not leave long lines with too few sums.
int64_t run_for(const Expr& length, int64_t most) {
  const int64_t least = std::clamp<int64_t>(length.range().high, 1, most - 1);
  return even_share(std::max(estimate(length), least), most);
}

class WindowKernel {
 public:
  explicit WindowKernel(Emitter& e)
      : e_(e),
        b_(e.builder()),
        node_(e.anchor()),
        a_(node_->attributes),
        is_weighted_(node_.is(Op::DepthwiseConv)),
        fn_(is_weighted_ ? Fn::Add : graph::combiner(node_->op)),
        sums_(accumulator_type(fn_, node_.dtype(), numel(to_shape(a_.window)), kLongestChain)),
        unrolled_(a_.window.back() <= tuning::kMostUnrolledTaps ? a_.window.back() : 1),
        type_{sums_, b_.target().lanes(node_.dtype())},
        length_(node_.size(-2)),
        run_(run_for(length_, e.plan().tile_rows)),
        runs_(ceil_div(length_, run_)),
        lines_(e.strip().value_or(Span{0, numel(trimmed(node_.shape(), 0, 2))})) {
    // A long line is cut into tasks. So are lines that are too few, and then their channels.
    if (e.strip()) return;
    const int64_t wanted = e.plan().fewest_tiles;
    const Expr lines = max(lines_.count, 1);
    parts_ = min(max(ceil_div(wanted, lines), ceil_div(runs_, tuning::kMostRunsPerTile)), runs_);
    if (const Expr& channels = node_.size(-1);
        channels.is_constant() && channels % type_.lanes == 0) {
      const Expr most = max(channels / tuning::kColumnsPerBlock, 1);
      channel_parts_ = min(ceil_div(wanted, max(lines * runs_, 1)), most);
    }
  }

  Shape grid() const { return {lines_.count, parts_, channel_parts_}; }

  Expr cost() const {
    return length_ * node_.size(-1) * ceil_div(numel(to_shape(a_.window)), 4) /
           std::max<int64_t>(estimate(parts_ * channel_parts_), 1);
  }

  /// The last run overlaps the one before, so that all are whole and one piece of code serves them.
  void emit(const Index& at) {
    line_ = unflatten(lines_.first + at[0], trimmed(node_.shape(), 0, 2));
    channel_part_ = at[2];
    if (!always_le(run_, length_)) b_.when(b_.where_less(length_, run_), [&] { emit_run(0, 0); });
    if (always_lt(length_, run_)) return;
    b_.when(b_.where_less(run_ - 1, length_), [&] {
      for_each_in(b_, part_of(b_, runs_, parts_, at[1]), runs_, [&](const Expr& run) {
        emit_run(b_.name(min(run * run_, length_ - run_), {.low = 0}), length_ - run_);
      });
    });
  }

  std::string decisions() const {
    return fmt::format("window {}, runs of {}", fmt::join(a_.window, "x"), run_);
  }

 private:
  void for_each_channel_vector(const std::function<void(const Lanes&)>& body) {
    if (channel_parts_ == 1) {
      for_each_vector(b_, node_.size(-1), type_.lanes, body);
      return;
    }
    const Expr vectors = node_.size(-1) / type_.lanes;
    for_each_in(b_, part_of(b_, vectors, channel_parts_, channel_part_), vectors,
                [&](const Expr& vector) {
                  body(vector_at(b_, vector * type_.lanes, node_.size(-1), type_.lanes));
                });
  }

  /// `start` is at most `last_start`, which tells what can reach past the end of the line.
  void emit_run(const Expr& start, const Expr& last_start) {
    Shape rolled = to_shape(a_.window);
    rolled.back() = rolled.back() / unrolled_;
    for_each_channel_vector([&](const Lanes& channels) {
      std::vector<loops::Variable> totals(run_);
      for (loops::Variable& total : totals) total = b_.variable(loops::identity(b_, fn_, type_));
      for_each_index(b_, rolled, [&](const Index& tap) {
        Index source = joined(line_, {start});
        Mask row_inside;
        for (size_t axis = 0; axis < tap.size(); ++axis) {
          Expr& at = source[axis + 1];
          at = at * a_.steps[axis] + tap[axis] * a_.dilations[axis] - a_.starts[axis];
          if (axis + 1 == tap.size()) continue;
          row_inside = b_.where_inside(at, node_.operand(0).shape()[axis + 1], row_inside);
        }
        b_.when(row_inside, [&] {
          slide(source, (last_start - start) * a_.steps.back(), tap, channels, totals);
        });
      });
      std::vector<Finished> finished;
      for (int64_t i = 0; i < run_; ++i) {
        finished.push_back({joined(line_, {start + i, channels.position}),
                            b_.convert(b_.read(totals[i]), node_.dtype()), channels.mask});
      }
      if (always_le(last_start + run_, length_)) {
        e_.finish(finished);
        return;
      }
      for (int64_t i = 0; i < run_; ++i)
        b_.when(b_.where_less(i, length_), [&] { e_.finish(std::span(finished).subspan(i, 1)); });
    });
  }

  /// Folds one row of the window into the run. `source` is its first input, and the last run's
  /// is `to_last` further on.
  void slide(const Index& source, const Expr& to_last, const Index& tap, const Lanes& channels,
             const std::vector<loops::Variable>& totals) {
    std::vector<Value> weights;
    std::map<int64_t, std::vector<std::pair<size_t, int64_t>>> users;  // input: (output, tap)
    for (int64_t t = 0; t < unrolled_; ++t) {
      if (is_weighted_) {
        const Index at = joined(trimmed(tap, 0, 1), {tap.back() + t, channels.position});
        weights.push_back(b_.convert(e_.element(node_.operand(1), at, channels.mask), sums_));
      }
      for (int64_t i = 0; i < std::ssize(totals); ++i) {
        users[(i * a_.steps.back()) + (t * a_.dilations.back())].emplace_back(i, t);
      }
    }
    const graph::Value x = node_.operand(0);
    for (const auto& [offset, uses] : users) {
      const Expr column = source.back() + offset;
      if (always_lt(column, 0) || always_le(x.size(-2), column)) continue;
      Mask inside = b_.where_less(-1, column);
      if (!always_lt(column + to_last, x.size(-2)))
        inside = b_.where_less(column, x.size(-2), inside);
      b_.when(inside, [&] {
        const Index at = joined(trimmed(source, 0, 1), {column, channels.position});
        const Value input = b_.convert(e_.element(x, at, channels.mask), sums_);
        for (const auto& [output, t] : uses) {
          const Value before = b_.read(totals[output]);
          b_.assign(totals[output], is_weighted_ ? mul_add(input, weights[t], before)
                                                 : b_.apply(fn_, {before, input}));
        }
      });
    }
  }

  Emitter& e_;
  loops::Builder& b_;
  graph::Value node_;
  const graph::Attributes& a_;
  bool is_weighted_;
  Fn fn_;
  DType sums_;
  int64_t unrolled_;  // taps along the last axis: all of them, or one
  loops::Type type_;
  Expr length_;  // of a line of results
  int64_t run_;
  Expr runs_;
  Span lines_;
  Expr parts_ = 1;  // of a line
  Expr channel_parts_ = 1;

  // Of the tile being written.
  Index line_;
  Expr channel_part_;
};

}  // namespace

Plan plan_window(graph::Value /*unused*/, const Target& target) {
  return {.tile_rows = tuning::kLongestRun, .fewest_tiles = fewest_tiles(target)};
}

Tilings tile_window(Emitter& e) {
  const auto kernel = std::make_shared<WindowKernel>(e);
  e.describe(std::string(to_string(e.anchor()->op)), kernel->decisions());
  return {{kernel->grid(), kernel->cost(), std::bind_front(&WindowKernel::emit, kernel)}};
}

}  // namespace afterglow::kernels
