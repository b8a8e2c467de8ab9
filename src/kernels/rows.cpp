// Kernels that go along each row several times, or in order. If a row runs across memory, several
// lie side by side in the lanes.
#include <bit>

#include "graph/row_scales.h"
#include "kernels/accesses.h"
#include "kernels/folds.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "kernels/sums.h"
#include "loops/lanes.h"
#include "loops/math.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using loops::Builder;
using loops::Value;

constexpr int64_t kPasses = 3;

/// One row of the anchor, or several in the lanes.
struct Row {
  std::function<Index(const Expr& position)> index;
  int lanes = 1;
  Mask mask;
};

/// Several rows at once, since each step of a short one waits for the step before. Past the last
/// row it repeats that one.
Tiling interleaved(Builder& b, const Tiling& rows) {
  const Expr count = numel(rows.grid);
  const int64_t most = std::clamp<int64_t>(count.range().high, 1, tuning::kInterleavedVectors);
  return {
      {ceil_div(count, most)}, rows.cost * most, [=, &b](const Index& at) {
        b.interleave(most, [&](size_t i) {
          rows.emit(unflatten(min(at[0] * most + static_cast<int64_t>(i), count - 1), rows.grid));
        });
      }};
}

/// `cost` is the work for one element.
Tiling tile_along_axis(Emitter& e, int64_t cost, const std::function<void(const Row&)>& body) {
  const graph::Value node = e.anchor();
  const int64_t axis = axis_of(node);
  const Expr work = node.size(axis) * cost;
  const Shape others = replaced(node.shape(), axis, 1);
  const auto one_row = [=](const Index& at) {
    body({[&](const Expr& i) { return replaced(at, axis, i); }});
  };
  if (numel(trimmed(node.shape(), axis + 1, 0)) == 1) {
    const Tiling rows = tile_rows(others, e.strip(), work, one_row);
    const bool is_short =
        always_le(node.size(axis), e.builder().target().lanes() * tuning::kAccumulators);
    return is_short && node.size(axis).is_constant() ? interleaved(e.builder(), rows) : rows;
  }

  const Nest nest(others, [&](const Index& at) {
    return joined(offsets_read(e.group(), node.operand(0), at), offsets_to_finish(e.group(), at));
  });
  // Wide vectors use whole cache lines, and hide the latency of each step.
  const int lanes = e.builder().target().lanes();
  const auto fitting = std::bit_floor(static_cast<uint64_t>(high_estimate(nest.extents().back())));
  const int width = static_cast<int>(std::clamp<uint64_t>(fitting, lanes, tuning::kRowsAcross));
  return tile_vectors(
      e.builder(), nest.extents(), width, 1, work,
      [=](const Index& outer, std::span<const Lanes> vector) {
        const Index at = nest.index(joined(outer, {vector[0].position}));
        body({[&](const Expr& i) { return replaced(at, axis, i); }, width, vector[0].mask});
      });
}

/// A row of the anchor's operand, computed once into scratch. Computing it again for each pass
/// would repeat the work of whatever is fused in front. Scratch has room for whole vectors, since a
/// load has to wait for a masked store.
class StagedRow {
 public:
  StagedRow(Emitter& e, const Row& row)
      : e_(e),
        b_(e.builder()),
        row_(row),
        length_(e.anchor().size(axis_of(e.anchor()))),
        lanes_(b_.target().lanes(e.anchor().dtype())),
        memory_(b_.scratch(e.anchor().dtype(),
                           row.lanes > 1 ? length_ * row.lanes : round_up(length_, lanes_))) {}

  Value length() const { return b_.convert(b_.index(length_), memory_.element); }

  /// Fills the row from the operand, and folds it.
  Value load_and_fold(Fn fn) {
    return fold_row(fn, [&](const Index& at, const Mask& mask) {
      return keep(at[0], e_.element(e_.anchor().operand(0), row_.index(at[0]), mask));
    });
  }

  /// Replaces each element x by `update(x)`, and sums `term` of the new values.
  Value update_and_sum(const std::function<Value(Value)>& update,
                       const std::function<Value(Value)>& term) {
    return fold_row(Fn::Add, [&](const Index& at, const Mask&) {
      return term(keep(at[0], update(b_.load(memory_, slot(at[0])))));
    });
  }

  void finish_scaled(Value factor) {
    const auto scaled = [&](const Expr& position, const Mask& mask) {
      return Finished{row_.index(position), b_.load(memory_, slot(position)) * factor, mask};
    };
    if (row_.lanes > 1) {
      b_.loop(length_, [&](const Expr& i) { e_.finish(std::array{scaled(i, row_.mask)}); });
      return;
    }
    for_each_vectors(b_, length_, lanes_, e_.vectors_at_once(),
                     [&](std::span<const Lanes> vectors) {
                       std::vector<Finished> finished;
                       for (const auto& [position, mask] : vectors)
                         finished.push_back(scaled(position, mask));
                       e_.finish(finished);
                     });
  }

 private:
  Expr slot(const Expr& position) {
    return position * row_.lanes + b_.lane(row_.lanes, row_.lanes);
  }

  Value keep(const Expr& position, Value value) {
    b_.store(memory_, slot(position), value);
    return value;
  }

  Value fold_row(Fn fn, const TermAt& term) {
    if (row_.lanes == 1) return fold(b_, fn, memory_.element, {length_}, term);
    const loops::Type type{accumulator_type(fn, memory_.element, length_), row_.lanes};
    const loops::Variable total = b_.variable(loops::identity(b_, fn, type));
    b_.loop(length_, [&](const Expr& i) { accumulate(b_, fn, total, term({i}, row_.mask)); });
    return b_.convert(b_.read(total), memory_.element);
  }

  Emitter& e_;
  Builder& b_;
  const Row& row_;
  Expr length_;
  int lanes_;
  loops::Pointer memory_;
};

}  // namespace

Tilings tile_softmax(Emitter& e) {
  e.describe("softmax");
  return {tile_along_axis(e, kPasses, [&e](const Row& given) {
    StagedRow row(e, given);
    const Value largest = row.load_and_fold(Fn::Max);
    const Value sum = row.update_and_sum(
        [&](Value x) { return loops::compute(Fn::Exp, {x - largest}); }, std::identity());
    row.finish_scaled(1 / sum);
  })};
}

// The mean of squares less the squared mean would cancel on data far from zero. The mean's own
// rounding error is taken out too, or a tiny epsilon would magnify it in a row of equal values.
Tilings tile_normalize(Emitter& e) {
  e.describe("normalize");
  return {tile_along_axis(e, kPasses, [&e](const Row& given) {
    StagedRow row(e, given);
    const Value length = row.length();
    const Value mean = row.load_and_fold(Fn::Add) / length;
    const Value rest =
        row.update_and_sum([&](Value x) { return x - mean; }, std::identity()) / length;
    const Value squares =
        row.update_and_sum([&](Value x) { return x - rest; }, [](Value x) { return x * x; });
    row.finish_scaled(
        1 / loops::apply(Fn::Sqrt, {squares / length + e.element(e.anchor().operand(1), {})}));
  })};
}

Tilings tile_scan(Emitter& e) {
  const graph::Value node = e.anchor();
  const Fn fn = graph::combiner(node->op);
  const DType wide = is_float(node.dtype()) ? DType::F64 : node.dtype();  // as in PyTorch
  e.describe(std::string(to_string(node->op)));
  return {tile_along_axis(e, kPasses, [=, &e](const Row& row) {
    Builder& b = e.builder();
    const Expr& length = node.size(axis_of(node));
    const loops::Variable total = b.variable(loops::identity(b, fn, {wide, row.lanes}));
    b.loop(length, [&](const Expr& i) {
      b.poll(row.lanes, length * row.lanes);
      accumulate(b, fn, total, e.element(node.operand(0), row.index(i), row.mask));
      e.finish(row.index(i), b.convert(b.read(total), node.dtype()), row.mask);
    });
  })};
}

Tilings tile_row_scales(Emitter& e) {
  const graph::Value node = e.anchor();
  const Expr& length = node.operand(0).size(-1);
  e.describe("row scales");
  return {tile_rows(
      trimmed(node.shape(), 0, 1), std::nullopt, length * kPasses, [=, &e](const Index& row) {
        Builder& b = e.builder();
        const auto folded = [&](Fn fn, size_t operand) {
          return fold(b, fn, DType::F32, {length}, [&](const Index& i, const Mask& mask) {
            return e.element(node.operand(operand), joined(row, i), mask);
          });
        };
        const Value zero = b.literal(DType::F32, 0);
        const Value low = b.apply(Fn::Min, {folded(Fn::Min, 0), zero});
        const Value high = b.apply(Fn::Max, {folded(Fn::Max, 0), zero});
        const Value step =
            b.apply(Fn::Max, {(high - low) / 255, b.literal(DType::F32, graph::kLeastStep)});
        const auto finish = [&](int64_t position, Value x) {
          e.finish(joined(row, {position}), x);
        };
        finish(graph::kRowStep, step);
        finish(graph::kRowInverse, 1 / step);
        finish(graph::kRowZero, b.apply(Fn::Round, {(zero - low) / step}));
        finish(graph::kRowSum, node->operands.size() == 2 ? folded(Fn::Add, 1) : zero);
      })};
}

}  // namespace afterglow::kernels
