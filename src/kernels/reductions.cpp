// The lanes go along whichever loop reads memory best: across the terms of one result, or across
// several results.
#include <algorithm>
#include <cmath>

#include "kernels/accesses.h"
#include "kernels/folds.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "kernels/sums.h"
#include "loops/lanes.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using loops::Builder;
using loops::Value;
using loops::Variable;

/// The elements that some of a reduction's results take. An axis that is cut into runs counts as
/// two: the number of the run, and the place in it.
class Terms {
 public:
  /// For the results whose indices begin with `prefix`.
  Terms(graph::Value node, Index prefix)
      : node_(node),
        prefix_(std::move(prefix)),
        shape_(node.operand(0).shape()),
        is_folded_(shape_.size()) {
    const graph::Attributes& a = node->attributes;
    std::fill_n(shape_.begin(), prefix_.size(), 1);
    for (const int64_t axis : a.axes) is_folded_[axis] = 1;
    if (a.columns == 0) return;
    cut_ = a.axes[0];
    shape_[cut_] = a.columns;
    shape_.insert(shape_.begin() + cut_, node.size(cut_));
    is_folded_.insert(is_folded_.begin() + cut_, 0);
  }

  const Shape& shape() const { return shape_; }
  const Ints& is_folded() const { return is_folded_; }

  Index in_operand(Index index) const {
    std::ranges::copy(prefix_, index.begin());
    if (cut_ < 0) return index;
    index[cut_ + 1] += index[cut_] * shape_[cut_ + 1];
    index.erase(index.begin() + cut_);
    return index;
  }

  Index in_result(Index index) const {
    std::ranges::copy(prefix_, index.begin());
    for (size_t axis = 0; axis < index.size(); ++axis) {
      if (is_folded_[axis] != 0) index[axis] = 0;
    }
    if (cut_ >= 0) index.erase(index.begin() + cut_ + 1);
    return index;
  }

  /// The same, but the last run may be short.
  Shape shape_at(Builder& b, const Index& index) const {
    if (cut_ < 0) return shape_;
    const Expr& size = node_.operand(0).size(cut_);
    const Expr& run = shape_[cut_ + 1];
    if (size % run == 0) return shape_;
    return replaced(shape_, cut_ + 1, b.name(min(size - index[cut_] * run, run), {1, run.value()}));
  }

  /// Whether the axis numbers runs, which may differ in length.
  bool counts_runs(int64_t axis) const { return axis == cut_; }

 private:
  graph::Value node_;
  Index prefix_;
  Shape shape_;
  Ints is_folded_;
  int64_t cut_ = -1;
};

/// The loops of a reduction, for the results whose indices begin with `prefix`.
struct Loops {
  Loops(const Group& group, int lanes, const Index& prefix)
      : terms(group.anchor, prefix),
        nest(
            terms.shape(),
            [&](const Index& at) {
              return offsets_read(group, group.anchor.operand(0), terms.in_operand(at));
            },
            terms.is_folded(),
            [&](const Index& at) { return offsets_to_finish(group, terms.in_result(at)); }),
        extents(nest.extents()) {
    for (int64_t loop = 0; loop < nest.loops(); ++loop)
      (is_folded(loop) ? folded : kept).push_back(loop);
    if (const std::optional<int64_t> loop = loop_for(lanes)) {
      is_across_results = !is_folded(*loop);
      Ints& loops = is_across_results ? kept : folded;
      std::erase(loops, *loop);
      loops.push_back(*loop);
    }
  }

  bool is_folded(int64_t loop) const { return terms.is_folded()[nest.axes_of(loop)[0]] != 0; }

  /// Among equals the innermost.
  std::optional<int64_t> loop_for(int lanes) const {
    const auto count = static_cast<double>(high_estimate(max(numel(pick(extents, folded)), 1)));
    std::optional<int64_t> best;
    double least = INFINITY;
    for (int64_t loop = 0; loop < nest.loops(); ++loop) {
      if (std::ranges::any_of(nest.axes_of(loop),
                              [&](int64_t axis) { return terms.counts_runs(axis); }))
        continue;
      const double cost = nest.cost_along(loop, lanes) +
                          (is_folded(loop) ? tuning::kCostOfFoldingLanes / count : 0);
      if (cost <= least) std::tie(least, best) = std::pair(cost, loop);
    }
    return best;
  }

  /// All that decides how a result rounds.
  std::pair<bool, std::vector<Ints>> order_of_terms() const {
    std::vector<Ints> axes;
    for (const int64_t loop : folded) axes.push_back(nest.axes_of(loop));
    return {is_across_results, axes};
  }

  Terms terms;
  Nest nest;
  Shape extents;
  // That with the lanes is the last of its kind.
  Ints kept;
  Ints folded;
  bool is_across_results = false;
};

Shape rows_before_terms(graph::Value node) {
  return trimmed(node.shape(), 0, node.rank() - std::ranges::min(node->attributes.axes));
}

class Reduction {
 public:
  Reduction(Emitter& e, const Index& prefix)
      : loops_(e.group(), e.builder().target().lanes(e.anchor().dtype()), prefix),
        e_(&e),
        x_(e.anchor().operand(0)),
        fn_(graph::combiner(e.anchor()->op)),
        lanes_(e.builder().target().lanes(x_.dtype())) {}

  Tiling tiling() const {
    const Shape results = pick(loops_.extents, loops_.kept);
    const Expr terms = numel(pick(loops_.extents, loops_.folded));
    if (!loops_.is_across_results)
      return {results, terms, [*this](const Index& at) { emit_one(at); }};
    if (always_le(terms, tuning::kMostTermsAtOnce)) {
      return tile_vectors(
          e_->builder(), results, lanes_, tuning::kAccumulators, terms,
          [*this](const Index& row, std::span<const Lanes> vectors) { emit_few(row, vectors); });
    }
    // Wide blocks read long runs of memory, and narrow ones leave more for the threads.
    const int64_t least = lanes_ * tuning::kAccumulators;
    const int64_t share = estimate(numel(results)) / (2 * e_->builder().target().threads);
    const int64_t block = std::clamp(share, least, tuning::kMostColumnsFolded) / least * least;
    return {joined(trimmed(results, 0, 1), {ceil_div(results.back(), block)}),
            terms * min(results.back(), block),
            [*this, block](const Index& at) { emit_block(at, block); }};
  }

 private:
  Index index(const Index& kept, const Index& folded = {}) const {
    Index positions(loops_.nest.loops());
    for (size_t i = 0; i < kept.size(); ++i) positions[loops_.kept[i]] = kept[i];
    for (size_t i = 0; i < std::min(folded.size(), loops_.folded.size()); ++i)
      positions[loops_.folded[i]] = folded[i];
    return loops_.nest.index(positions);
  }

  /// The extents of the loops over one result's terms. There is at least one.
  Shape terms_of(const Index& kept) const {
    const Shape shape = loops_.terms.shape_at(e_->builder(), index(kept));
    Shape extents;
    for (const int64_t loop : loops_.folded)
      extents.push_back(numel(pick(shape, loops_.nest.axes_of(loop))));
    return extents.empty() ? Shape{1} : extents;
  }

  Value term(const Index& kept, const Index& folded, const Mask& mask) const {
    return e_->element(x_, loops_.terms.in_operand(index(kept, folded)), mask);
  }

  void emit_one(const Index& at) const {
    e_->finish(loops_.terms.in_result(index(at)),
               fold(e_->builder(), fn_, x_.dtype(), terms_of(at),
                    [&](const Index& i, const Mask& mask) { return term(at, i, mask); }));
  }

  /// The totals of the terms that `for_each_term` visits, for some vectors of results.
  std::vector<Value> totals(
      const Index& row, std::span<const Lanes> vectors,
      const std::function<void(const std::function<void(const Index&)>&)>& for_each_term) const {
    Builder& b = e_->builder();
    std::vector<Variable> sums(vectors.size());
    for (Variable& sum : sums) sum = b.variable(loops::identity(b, fn_, {x_.dtype(), lanes_}));
    for_each_term([&](const Index& i) {
      b.interleave(vectors.size(), [&](size_t v) {
        accumulate(b, fn_, sums[v], term(joined(row, {vectors[v].position}), i, vectors[v].mask));
      });
    });
    std::vector<Value> values(sums.size());
    std::ranges::transform(sums, values.begin(), std::bind_front(&Builder::read, &b));
    return values;
  }

  void finish(const Index& row, const Lanes& column, Value total) const {
    e_->finish(loops_.terms.in_result(index(joined(row, {column.position}))), total, column.mask);
  }

  void emit_few(const Index& row, std::span<const Lanes> vectors) const {
    const Shape terms = terms_of(row);
    const std::vector<Value> values = totals(
        row, vectors, [&](const auto& visit) { for_each_index(e_->builder(), terms, visit); });
    for (size_t v = 0; v < vectors.size(); ++v) finish(row, vectors[v], values[v]);
  }

  /// A few rows of terms at a time go across the whole block, whose totals are in scratch.
  void emit_block(const Index& at, int64_t block) const {
    Builder& b = e_->builder();
    const Index row = trimmed(at, 0, 1);
    const Expr& columns = loops_.extents[loops_.kept.back()];
    const Expr first = at.back() * block;
    const Expr count = columns % block == 0 || always_le(columns, block)
                           ? min(columns, block)
                           : b.name(min(columns - first, block), {1, block});
    const Shape terms = terms_of(row);
    const Shape steps = joined(trimmed(terms, 0, 1), {ceil_div(terms.back(), tuning::kRowsFolded)});
    const loops::Pointer sums =
        b.scratch(accumulator_type(fn_, x_.dtype(), numel(steps), 1), block);
    for_each_vector(b, round_up(count, lanes_), lanes_, [&](const Lanes& column) {
      b.store(sums, column.position, loops::identity(b, fn_, {sums.element, lanes_}));
    });
    for_each_index(b, steps, [&](const Index& step) {
      b.poll(count * tuning::kRowsFolded, numel(terms) * block);
      for_each_vectors(
          b, count, lanes_, tuning::kAccumulators, [&](std::span<const Lanes> in_block) {
            std::vector<Lanes> vectors(in_block.begin(), in_block.end());
            for (Lanes& vector : vectors) vector.position += first;
            const std::vector<Value> values = totals(row, vectors, [&](const auto& visit) {
              for_each_in_group(b, terms.back(), tuning::kRowsFolded, step.back(),
                                [&](const Expr& i) { visit(joined(trimmed(step, 0, 1), {i})); });
            });
            for (size_t v = 0; v < vectors.size(); ++v) {
              const Expr& slot = in_block[v].position;
              b.store(sums, slot,
                      b.apply(fn_, {b.load(sums, slot), b.convert(values[v], sums.element)}));
            }
          });
    });
    for_each_vector(b, count, lanes_, [&](const Lanes& column) {
      finish(row, {first + column.position, column.mask},
             b.convert(b.load(sums, column.position), x_.dtype()));
    });
  }

  Loops loops_;
  Emitter* e_;
  graph::Value x_;
  Fn fn_;
  int lanes_;
};

}  // namespace

bool reduces_alike_by_rows(const Group& group, const Target& target) {
  const int lanes = target.lanes(group.anchor.dtype());
  Index row;
  for (const Expr& size : rows_before_terms(group.anchor))
    row.push_back(size == 1 ? 0 : Expr::counter("row", size));
  return Loops(group, lanes, {}).order_of_terms() == Loops(group, lanes, row).order_of_terms();
}

Tilings tile_reduction(Emitter& e) {
  const graph::Value node = e.anchor();
  e.describe(std::string(to_string(node->op)));
  if (!e.strip()) return {Reduction(e, {}).tiling()};
  return {tile_rows(rows_before_terms(node), e.strip(), 1, [&e](const Index& row) {
    const Tiling tiling = Reduction(e, row).tiling();
    for_each_index(e.builder(), tiling.grid, tiling.emit);
  })};
}

}  // namespace afterglow::kernels
