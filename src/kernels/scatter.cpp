// Any two updates may meet, and the later must win. So each tile owns a part of the result, and
// makes the updates to that in their order.
#include <algorithm>

#include "graph/updates.h"
#include "kernels/accesses.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using loops::Builder;
using loops::Value;

class Scatter {
 public:
  explicit Scatter(Emitter& e)
      : e_(&e),
        node_(e.anchor()),
        window_(window_of(node_)),
        order_(indexed_first(window_)),
        indices_(trimmed(node_->operands, 2, 0)),
        updates_(node_.operand(1).shape()),
        index_rank_(indices_[0].rank()) {
    const Target& target = e.builder().target();
    const Expr row = numel(trimmed(updates_, index_rank_, 0));
    const Expr wanted =
        min(max(numel(updates_) / tuning::kLeastScatteredPerTile, 1), target.threads);
    int64_t most = 1;
    for (const int64_t axis : independent_axes()) {
      if (const int64_t pieces = estimate(pieces_along(axis)); pieces > most)
        std::tie(most, cut_) = std::pair(pieces, axis);
    }
    // Tiles that each look at every index gain only where an update costs far more than that.
    const Expr& size = window_.shape[order_[0]];
    const bool are_slow = estimate(row) >= tuning::kFewestScatteredColumns ||
                          estimate(byte_size(node_.type())) > target.l2_bytes * target.threads;
    if (most < target.threads && are_slow && estimate(size) > most) cut_ = kByDestination;
    if (cut_ != kWhole)
      tiles_ = max(min(wanted, cut_ == kByDestination ? size : pieces_along(cut_)), 1);
    has_work_ = min(row, 1);  // empty updates check no index
  }

  Tiling tiling() const {
    return {
        {tiles_, has_work_}, tuning::kElementsPerTask, [*this](const Index& at) { emit(at[0]); }};
  }

 private:
  static constexpr int64_t kWhole = -1;
  static constexpr int64_t kByDestination = -2;

  /// The axes of the updates along which no two can meet: those that are not indexed, and those
  /// that an index counts along.
  Ints independent_axes() const {
    Index counters;
    for (const Expr& size : indices_[0].shape()) counters.push_back(Expr::counter("i", size));
    Ints axes = axis_range(index_rank_, std::ssize(updates_));
    for (size_t i = 0; i < indices_.size(); ++i) {
      const auto known = coordinate(e_->group(), indices_[i], counters, window_.shape[order_[i]]);
      const auto counter = std::ranges::find(counters, known);
      if (counter != counters.end()) axes.push_back(counter - counters.begin());
    }
    return axes;
  }

  /// Along the last axis, threads keep out of each other's cache lines.
  int64_t grain(int64_t axis) const {
    return axis + 1 == std::ssize(updates_) ? tuning::kFewestScatteredColumns * 4 : 1;
  }
  Expr pieces_along(int64_t axis) const { return ceil_div(updates_[axis], grain(axis)); }

  void emit(const Expr& tile) const {
    Builder& b = e_->builder();
    Index starts(updates_.size());
    Shape counts = updates_;
    Span own{0, window_.shape[order_[0]]};
    if (cut_ == kByDestination) {
      own = part_of(b, own.count, tiles_, tile);
    } else if (cut_ != kWhole && !always_le(tiles_, 1)) {
      const Span pieces = part_of(b, pieces_along(cut_), tiles_, tile);
      starts[cut_] = pieces.first * grain(cut_);
      counts[cut_] =
          b.name(min(pieces.count * grain(cut_), updates_[cut_] - starts[cut_]), {.low = 0});
    }
    const auto shifted = [&](Index index) {
      for (size_t axis = 0; axis < index.size(); ++axis) index[axis] += starts[axis];
      return index;
    };
    const Shape row = trimmed(counts, index_rank_, 0);
    for_each_index(b, trimmed(counts, 0, std::ssize(row)), [&](const Index& position) {
      b.poll(numel(row) + 1, numel(updates_));
      Index chosen;
      for (const graph::Value index : indices_) {
        chosen.push_back(e_->position_from(node_, index, shifted(position),
                                           window_.shape[order_[chosen.size()]]));
      }
      b.when(cut_ == kByDestination ? b.where_inside(chosen[0] - own.first, own.count) : Mask(),
             [&] {
               for_each_in_row(row, [&](const Index& inner, const Mask& mask) {
                 update(chosen, shifted(joined(position, inner)), mask);
               });
             });
    });
  }

  void for_each_in_row(const Shape& row,
                       const std::function<void(const Index&, const Mask&)>& body) const {
    if (numel(row) == 1) {
      body(Index(row.size()), {});
      return;
    }
    Builder& b = e_->builder();
    for_each_index(b, trimmed(row, 0, 1), [&](const Index& outer) {
      for_each_vectors(b, row.back(), b.target().lanes(), tuning::kAccumulators,
                       [&](std::span<const Lanes> vectors) {
                         for (const auto& [position, mask] : vectors)
                           body(joined(outer, {position}), mask);
                       });
    });
  }

  void update(const Index& chosen, const Index& index, const Mask& mask) const {
    Builder& b = e_->builder();
    const Index place =
        pick(joined(chosen, trimmed(index, index_rank_, 0)), inverse_permutation(order_));
    const Expr at = flatten(index_in_whole(window_, place), node_.shape());
    Value value = e_->element(node_.operand(1), index, mask);
    if (!node_.is(graph::Op::Scatter))
      value = b.apply(graph::combiner(node_->op), {b.load(e_->result(), at, mask), value});
    b.store(e_->result(), at, value, mask);
  }

  Emitter* e_;
  graph::Value node_;
  graph::Attributes window_;
  Ints order_;
  std::vector<graph::Value> indices_;
  Shape updates_;
  int64_t index_rank_;
  int64_t cut_ = kWhole;  // or an axis of the updates
  Expr tiles_ = 1;
  Expr has_work_;
};

}  // namespace

Tilings tile_scatter(Emitter& e) {
  e.describe(std::string(to_string(e.anchor()->op)));
  return {Scatter(e).tiling()};
}

}  // namespace afterglow::kernels
