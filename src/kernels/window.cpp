// Channels go in the lanes. A strip of neighbouring outputs stays in registers while the window
// slides along it, so each input is loaded once for all the outputs that see it.
#include <algorithm>
#include <map>

#include "base/format.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "kernels/sums.h"
#include "loops/math.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using graph::Op;
using loops::Value;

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
        unrolled_(a_.window.back() <= tuning::kMostUnrolledTaps ? a_.window.back() : 1) {}

  void emit() {
    const Expr& length = node_.size(-2);
    const int64_t typical = std::max<int64_t>(estimate(length), 1);
    const int64_t strips = ceil_div(typical, tuning::kLongestStrip).value();
    const int64_t strip = ceil_div(typical, strips).value();
    const Expr cost = length * node_.size(-1) * ceil_div(numel(to_shape(a_.window)), 4);
    parallel_for_each(b_, trimmed(node_.shape(), 0, 2), cost, [&](const Index& row) {
      const auto cover = [&](const Expr& begin, const Expr& end) {
        for_each_tile(b_, end - begin, strip, [&](const Expr& start, int64_t size) {
          emit_strip(row, begin + start, size);
        });
      };
      if (length.is_constant() && strips > 1 && has_padding(node_)) {
        // With the outer strips on their own, every border test is decided here and now.
        const int64_t last = (strips - 1) * strip;
        cover(0, strip);
        cover(strip, last);
        cover(last, length);
      } else {
        cover(0, length);
      }
    });
    e_.describe(std::string(to_string(node_->op)),
                fmt::format("window {}, strips of {}", fmt::join(a_.window, "x"), strip));
  }

 private:
  void emit_strip(const Index& row, const Expr& start, int64_t size) {
    Shape rolled = to_shape(a_.window);
    const loops::Type type{sums_, b_.target().lanes(node_.dtype())};
    rolled.back() = rolled.back() / unrolled_;
    for_each_vector(b_, node_.size(-1), type.lanes, [&](const Lanes& channels) {
      std::vector<loops::Variable> totals(size);
      for (loops::Variable& total : totals) total = b_.variable(loops::identity(b_, fn_, type));
      for_each_index(b_, rolled, [&](const Index& tap) {
        Index source = joined(row, {start});
        Mask row_inside;
        for (size_t axis = 0; axis < tap.size(); ++axis) {
          Expr& at = source[axis + 1];
          at = at * a_.steps[axis] + tap[axis] * a_.dilations[axis] - a_.starts[axis];
          if (axis + 1 == tap.size()) continue;
          row_inside = b_.where_inside(at, node_.operand(0).shape()[axis + 1], row_inside);
        }
        b_.when(row_inside, [&] { slide(source, tap, channels, totals); });
      });
      for (int64_t i = 0; i < size; ++i) {
        e_.finish(joined(row, {start + i, channels.position}),
                  b_.convert(b_.read(totals[i]), node_.dtype()), channels.mask);
      }
    });
  }

  /// Folds one row of the window into the strip. `source` is its first input.
  void slide(const Index& source, const Index& tap, const Lanes& channels,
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
      const Mask inside = b_.where_inside(column, x.size(-2));
      const Index at = joined(trimmed(source, 0, 1), {column, channels.position});
      const Value input = b_.convert(e_.element(x, at, both(channels.mask, inside)), sums_);
      for (const auto& [output, t] : uses) {
        const Value before = b_.read(totals[output]);
        const Value after =
            is_weighted_ ? mul_add(input, weights[t], before) : b_.apply(fn_, {before, input});
        b_.assign(totals[output], blend(inside, after, before));
      }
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
};

}  // namespace

void emit_window(Emitter& e) { WindowKernel(e).emit(); }

}  // namespace afterglow::kernels
