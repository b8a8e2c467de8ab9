#include "kernels/accesses.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "graph/views.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using graph::Op;
using graph::Value;

/// Follows an element as the Emitter would.
class Walk {
 public:
  explicit Walk(const Group& group) : group_(group) {}

  std::vector<Expr> offsets(Value value, const Index& index) && {
    visit(value, index);
    return std::move(offsets_);
  }

 private:
  void visit(Value node, const Index& index) {
    std::vector<Index>& seen = seen_[node];
    if (node == group_.anchor || std::ranges::count(seen, index) > 0) return;
    seen.push_back(index);
    if (!group_.computes(node) || node.is(Op::Iota)) {
      offsets_.push_back(flatten(index, node.shape()));
    } else if (is_view(node)) {
      visit(node.operand(0), operand_index(node, index));
    } else if (node.is(Op::Pad)) {
      visit_padded(node.operand(0), node, index);
    } else if (node.is(Op::Gather)) {
      visit_gathered(node, index);
    } else {
      for (const Value x : node->operands) visit(x, graph::broadcast_index(index, x.shape()));
    }
  }

  void visit_padded(Value x, Value pad, Index index) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (x.size(axis) == pad.size(axis)) continue;
      offsets_.push_back(index[axis]);
      index[axis] = index[axis] - pad->attributes.starts[axis];
    }
    visit(x, index);
  }

  /// A position from the data may be anything, but changes only where its indices' loads do.
  void visit_gathered(Value gather, const Index& index) {
    const Value data = gather.operand(0);
    const int64_t rank = gather.operand(1).rank();
    const Index position = trimmed(index, 0, gather.rank() - rank);
    Index chosen;
    for (const Value indices : trimmed(gather->operands, 1, 0)) {
      const auto known = coordinate(group_, indices, position, data.size(std::ssize(chosen)));
      Expr unknown;
      for (const Expr& offset : known ? Index() : offsets_read(group_, indices, position))
        unknown += offsets_.emplace_back(offset);
      chosen.push_back(known.value_or(unknown * Expr::symbol("", {0, 2})));
    }
    if (numel(data.shape()) != 0) visit(data, joined(chosen, trimmed(index, rank, 0)));
  }

  const Group& group_;
  std::vector<Expr> offsets_;
  std::unordered_map<Value, std::vector<Index>> seen_;
};

Index counters_for(const Shape& shape) {
  Index counters;
  for (const Expr& size : shape) counters.push_back(size == 1 ? 0 : Expr::counter("i", size));
  return counters;
}

/// What `offset` divides a counter by, if that divides its extent too.
std::optional<Expr> divisor_of(const Expr& counter, const Expr& extent, const Expr& offset) {
  for (const Term& term : offset.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->kind == Atom::Kind::FloorDiv && atom->lhs == counter && extent % atom->rhs == 0 &&
          extent != atom->rhs)
        return atom->rhs;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Expr> offsets_read(const Group& group, Value value, const Index& index) {
  return Walk(group).offsets(value, index);
}

std::vector<Expr> offsets_to_finish(const Group& group, const Index& index) {
  const Index at = group.index_in_root(index);
  return joined(offsets_read(group, group.root, at), {group.offset_in_result(at)});
}

std::optional<Expr> coordinate(const Group& group, Value indices, Index index, const Expr& size) {
  for (; is_view(indices) && group.computes(indices); indices = indices.operand(0))
    index = operand_index(indices, index);
  if (is_small_constant(indices)) {  // such as an iota that has been folded
    const Ints values = indices->data.values<int64_t>();
    const bool counts = values == axis_range(0, std::ssize(values));
    if (!counts || !always_le(std::ssize(values), size)) return std::nullopt;
    return flatten(index, indices.shape());
  }
  if (!indices.is(Op::Iota)) return std::nullopt;
  const Expr& start = indices->attributes.starts[0];
  if (!always_le(0, start) || !always_le(start + indices.size(0), size)) return std::nullopt;
  return start + index[0];
}

SplitShape::SplitShape(const Shape& original, const Offsets& offsets_at) {
  constexpr int kMostSplits = 4;
  for (const Expr& size : original) factors_.push_back({size});
  for (int splits = 0; splits < kMostSplits && split_once(offsets_at);) ++splits;
}

bool SplitShape::split_once(const Offsets& offsets_at) {
  const Index counters = counters_for(shape());
  for (const Expr& offset : offsets_at(original(counters))) {
    auto counter = counters.begin();
    for (Shape& factors : factors_) {
      for (auto factor = factors.begin(); factor != factors.end(); ++factor) {
        const std::optional<Expr> divisor = divisor_of(*counter++, *factor, offset);
        if (!divisor) continue;
        factors.insert(factor, std::exchange(*factor, *divisor) / *divisor);
        return true;
      }
    }
  }
  return false;
}

Shape SplitShape::shape() const {
  return std::accumulate(factors_.begin(), factors_.end(), Shape(), joined<Expr>);
}

Index SplitShape::original(const Index& index) const {
  Index result;
  std::span rest(index);
  for (const Shape& factors : factors_) {
    result.push_back(flatten(rest.first(factors.size()), factors));
    rest = rest.subspan(factors.size());
  }
  return result;
}

Nest::Nest(Shape shape, const Offsets& offsets_at, Ints kinds, const Offsets& seldom)
    : shape_(std::move(shape)) {
  kinds.resize(shape_.size());
  const Index counters = counters_for(shape_);
  std::vector<Expr> offsets = offsets_at(counters);
  frequent_ = offsets.size();
  if (seldom) offsets = joined(offsets, seldom(counters));
  for (int64_t axis = 0; axis < std::ssize(shape_); ++axis) {
    if (shape_[axis] == 1) continue;
    Strides strides;
    for (const Expr& offset : offsets) strides.push_back(offset.stride_of(counters[axis]));
    const auto goes_on = [&](const std::optional<Expr>& outer, const std::optional<Expr>& inner) {
      return outer && inner && *outer == *inner * shape_[axis];
    };
    if (!axes_.empty() && kinds[axes_.back().back()] == kinds[axis] &&
        std::ranges::equal(strides_.back(), strides, goes_on)) {
      axes_.back().push_back(axis);
      strides_.back() = std::move(strides);
    } else {
      axes_.push_back({axis});
      strides_.push_back(std::move(strides));
    }
  }
}

Shape Nest::extents() const {
  Shape extents;
  for (const Ints& axes : axes_) extents.push_back(numel(pick(shape_, axes)));
  return extents;
}

Index Nest::index(const Index& positions) const {
  Index index(shape_.size());
  for (size_t loop = 0; loop < axes_.size(); ++loop) {
    const Index part = unflatten(positions.at(loop), pick(shape_, axes_[loop]));
    for (size_t i = 0; i < part.size(); ++i) index[axes_[loop][i]] = part[i];
  }
  return index;
}

double Nest::cost_along(int64_t loop, int lanes) const {
  int64_t instructions = 1;
  for (const std::optional<Expr>& stride : std::span(strides_[loop]).first(frequent_)) {
    const int64_t step = stride && stride->is_constant() ? std::abs(stride->value()) : INT64_MAX;
    instructions += step <= tuning::kMostShuffledStride ? step : int64_t{2} * lanes;
  }
  const int64_t extent = std::max<int64_t>(high_estimate(extents()[loop]), 1);
  return static_cast<double>(instructions * ceil_div(extent, lanes).value()) /
         static_cast<double>(extent);
}

int64_t Nest::transposed_accesses(int64_t down, int64_t across) const {
  int64_t count = 0;
  for (size_t i = 0; i < strides_[down].size(); ++i) {
    const std::optional<Expr>& jump = strides_[across][i];
    const bool is_far =
        jump && (!jump->is_constant() || std::abs(jump->value()) > tuning::kMostShuffledStride);
    count += is_far && strides_[down][i] == Expr(1) ? 1 : 0;
  }
  return count;
}

}  // namespace afterglow::kernels
