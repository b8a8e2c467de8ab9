// Reductions, and the kernels that reduce a row and then rescale it.
#include <algorithm>

#include "graph/row_scales.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "kernels/sums.h"
#include "loops/math.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using loops::Builder;
using loops::Value;

void accumulate(Builder& b, Fn fn, const loops::Variable& total, Value term, const Mask& mask) {
  const Value before = b.read(total);
  b.assign(total, blend(mask, b.apply(fn, {before, b.convert(term, total.type.element)}), before));
}

/// A loop for each axis but the last. Memory bounds the length of a row, but broadcasting can make
/// any number of them, as between all pairs of points.
void for_each_row(Builder& b, const Shape& shape, const std::function<void(const Index&)>& body) {
  for_each_index(b, trimmed(shape, 0, 1), [&](const Index& row) {
    if (!row.empty()) b.poll(shape.back(), numel(shape));
    body(row);
  });
}

/// Folds `term` over all of `shape` into a scalar, with the last axis in vectors.
Value fold(Builder& b, Fn fn, DType dtype, const Shape& shape,
           const std::function<Value(const Index&, const Mask&)>& term) {
  const int width = b.target().lanes(dtype);
  const Shape outer = trimmed(shape, 0, 1);
  const Expr terms_each = numel(outer) * ceil_div(shape.back(), width * tuning::kAccumulators);
  const loops::Type type{accumulator_type(fn, dtype, terms_each), width};
  std::vector<loops::Variable> totals(tuning::kAccumulators);
  for (loops::Variable& total : totals) total = b.variable(loops::identity(b, fn, type));

  for_each_row(b, shape, [&](const Index& row) {
    for_each_vectors(b, shape.back(), width, tuning::kAccumulators,
                     [&](std::span<const Lanes> vectors) {
                       for (size_t i = 0; i < vectors.size(); ++i) {
                         const auto& [position, mask] = vectors[i];
                         accumulate(b, fn, totals[i], term(joined(row, {position}), mask), mask);
                       }
                     });
  });
  Value total = b.read(totals[0]);
  for (size_t i = 1; i < totals.size(); ++i) total = b.apply(fn, {total, b.read(totals[i])});
  return b.convert(fold_lanes(fn, total), dtype);
}

/// One row of the anchor's operand, computed once into scratch. Computing it again for each pass
/// would repeat the work of whatever is fused in front.
class StagedRow {
 public:
  StagedRow(Emitter& e, loops::Pointer memory, Index row)
      : e_(&e), memory_(std::move(memory)), row_(std::move(row)) {}

  /// Fills the row from the operand, and folds it.
  Value load_and_fold(Fn fn) {
    return fold_row(fn, [&](const Expr& at, const Mask& mask) {
      return keep(at, e_->element(e_->anchor().operand(0), joined(row_, {at}), mask), mask);
    });
  }

  /// Replaces each element x by `update(x)`, and sums `term` of the new values.
  Value update_and_sum(const std::function<Value(Value)>& update,
                       const std::function<Value(Value)>& term) {
    return fold_row(Fn::Add, [&](const Expr& at, const Mask& mask) {
      return term(keep(at, update(e_->builder().load(memory_, at, mask)), mask));
    });
  }

  void finish_scaled(Value factor) {
    Builder& b = e_->builder();
    for_each_vector(b, memory_.size, b.target().lanes(memory_.element), [&](const Lanes& lanes) {
      e_->finish(joined(row_, {lanes.position}),
                 b.load(memory_, lanes.position, lanes.mask) * factor, lanes.mask);
    });
  }

 private:
  Value keep(const Expr& at, Value value, const Mask& mask) {
    e_->builder().store(memory_, at, value, mask);
    return value;
  }

  Value fold_row(Fn fn, const std::function<Value(const Expr&, const Mask&)>& term) {
    return fold(e_->builder(), fn, memory_.element, {memory_.size},
                [&](const Index& index, const Mask& mask) { return term(index[0], mask); });
  }

  Emitter* e_;
  loops::Pointer memory_;
  Index row_;
};

void for_each_staged_row(Emitter& e, const std::function<void(StagedRow&)>& body) {
  constexpr int64_t kPasses = 3;
  const graph::Value node = e.anchor();
  const loops::Pointer memory = e.builder().scratch(node.dtype(), node.size(-1));
  parallel_for_each(e.builder(), trimmed(node.shape(), 0, 1), node.size(-1) * kPasses,
                    [&](const Index& index) {
                      StagedRow row(e, memory, index);
                      body(row);
                    });
}

}  // namespace

void emit_reduction(Emitter& e) {
  Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const graph::Value x = node.operand(0);
  const Fn fn = graph::combiner(node->op);
  Ints kept;
  Ints folded;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) != 1) (node.size(axis) == 1 ? folded : kept).push_back(axis);
  }
  const auto index_of = [&](const Index& kept_index, const Index& folded_index) {
    Index index(x.rank());
    for (size_t i = 0; i < kept_index.size(); ++i) index[kept[i]] = kept_index[i];
    for (size_t i = 0; i < folded_index.size(); ++i) index[folded[i]] = folded_index[i];
    return index;
  };
  const Shape results = pick(x.shape(), kept);
  const Shape terms = pick(x.shape(), folded);

  // The lanes go along whichever axis is innermost in memory.
  if (kept.empty() || folded.back() > kept.back()) {
    parallel_for_each(b, results, numel(terms), [&](const Index& at) {
      e.finish(index_of(at, {}),
               fold(b, fn, x.dtype(), terms, [&](const Index& i, const Mask& mask) {
                 return e.element(x, index_of(at, i), mask);
               }));
    });
  } else {
    // Several vectors at once use whole cache lines, and hide the folding instruction's latency.
    int lanes = b.target().lanes() * tuning::kAccumulators;
    while (lanes > b.target().lanes() && results.back() % (int64_t{2} * lanes) != 0) lanes /= 2;
    const loops::Type type{accumulator_type(fn, x.dtype(), numel(terms)), lanes};
    parallel_for_each_vector(
        b, results, type.lanes, numel(terms), [&](const Index& at, const Mask& mask) {
          const loops::Variable total = b.variable(loops::identity(b, fn, type));
          for_each_row(b, terms, [&](const Index& row) {
            b.loop(terms.back(), [&](const Expr& i) {
              accumulate(b, fn, total, e.element(x, index_of(at, joined(row, {i})), mask), {});
            });
          });
          e.finish(index_of(at, {}), b.convert(b.read(total), x.dtype()), mask);
        });
  }
  e.describe(std::string(to_string(node->op)));
}

void emit_softmax(Emitter& e) {
  for_each_staged_row(e, [](StagedRow& row) {
    const Value largest = row.load_and_fold(Fn::Max);
    const Value sum = row.update_and_sum(
        [&](Value x) { return loops::compute(Fn::Exp, {x - largest}); }, std::identity());
    row.finish_scaled(1 / sum);
  });
  e.describe("softmax");
}

// The mean of squares less the squared mean would cancel on data far from zero. The mean's own
// rounding error is taken out too, or a tiny epsilon would magnify it in a row of equal values.
void emit_normalize(Emitter& e) {
  Builder& b = e.builder();
  const graph::Value node = e.anchor();
  for_each_staged_row(e, [&](StagedRow& row) {
    const Value length = b.convert(b.index(node.size(-1)), node.dtype());
    const Value mean = row.load_and_fold(Fn::Add) / length;
    const Value rest =
        row.update_and_sum([&](Value x) { return x - mean; }, std::identity()) / length;
    const Value squares =
        row.update_and_sum([&](Value x) { return x - rest; }, [](Value x) { return x * x; });
    row.finish_scaled(1 / b.apply(Fn::Sqrt, {squares / length + e.element(node.operand(1), {})}));
  });
  e.describe("normalize");
}

void emit_row_scales(Emitter& e) {
  constexpr int64_t kPasses = 3;
  Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const Expr& length = node.operand(0).size(-1);
  parallel_for_each(b, trimmed(node.shape(), 0, 1), length * kPasses, [&](const Index& row) {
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
    const auto finish = [&](int64_t position, Value x) { e.finish(joined(row, {position}), x); };
    finish(graph::kRowStep, step);
    finish(graph::kRowInverse, 1 / step);
    finish(graph::kRowZero, b.apply(Fn::Round, {(zero - low) / step}));
    finish(graph::kRowSum, node->operands.size() == 2 ? folded(Fn::Add, 1) : zero);
  });
  e.describe("row scales");
}

}  // namespace afterglow::kernels
