// Kernels whose elements are independent. The lanes go along the result's rows, unless those are
// very short. What lies in memory the other way round is transposed in registers.
#include <algorithm>

#include "kernels/accesses.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "loops/lanes.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using graph::Op;
using loops::Builder;

/// Computes and stores one element, or a vector of them.
using Finish = std::function<void(const Index&, const Mask&)>;

/// For a root with short rows, as from an image's planes to its pixels: each column is a vector,
/// and those are interleaved. `in_root` and `element` take a position in `extents`.
Tiling tile_columns(Emitter& e, const Shape& extents,
                    const std::function<Index(const Index&)>& in_root,
                    const std::function<loops::Value(const Index&)>& element) {
  const int lanes = e.builder().target().lanes();
  const Expr& rows = extents[extents.size() - 2];
  const int64_t width = extents.back().value();
  const auto emit = [=, &e](const Index& at) {
    Builder& b = e.builder();
    const auto position = [&](const Expr& row, int64_t column) {
      return joined(trimmed(at, 0, 1), {row, column});
    };
    const Expr first = at.back() * lanes;
    b.when(b.where_less(at.back(), rows / lanes), [&] {
      const int64_t last = std::max<int64_t>((rows.range().high / lanes) - 1, 0);
      const Expr start = b.bind(b.index(at.back()), {0, last}) * lanes;
      const Expr row = start + b.lane(lanes, lanes);
      std::vector<loops::Value> columns(width);
      b.interleave(columns.size(),
                   [&](size_t i) { columns[i] = element(position(row, static_cast<int64_t>(i))); });
      e.store_root(in_root(position(start, 0)), loops::interleave(std::move(columns), lanes));
    });
    if (rows % lanes == 0) return;
    b.partial_loop(rows, max(first, rows - rows % lanes), min(first + lanes, rows),
                   [&](const Expr& row) {
                     for (int64_t i = 0; i < width; ++i)
                       e.store_root(in_root(position(row, i)), element(position(row, i)));
                   });
  };
  return {joined(trimmed(extents, 0, 2), {ceil_div(rows, lanes)}), width * lanes, emit};
}

class Elements {
 public:
  Elements(Emitter& e, const Shape& shape, const Offsets& offsets_at, Finish finish)
      : e_(&e),
        lanes_(e.builder().target().lanes()),
        split_(shape, offsets_at),
        nest_(split_.shape(), [&](const Index& at) { return offsets_at(split_.original(at)); }),
        extents_(nest_.extents()),
        finish_(std::move(finish)) {}

  /// If it `is_root`, the elements are stored in their own order.
  Tiling tiling(bool is_root) const {
    if (extents_.empty()) return {{}, 1, [*this](const Index&) { finish_(index({}), {}); }};
    if (is_root && has_short_rows()) return by_columns();
    const std::optional<int64_t> down = transposed_loop();
    return down ? by_squares(*down) : by_rows();
  }

 private:
  int64_t last() const { return nest_.loops() - 1; }
  Index index(const Index& positions) const { return split_.original(nest_.index(positions)); }

  Tiling by_rows() const {
    Builder& b = e_->builder();
    return tile_vectors(b, extents_, lanes_, e_->vectors_at_once(), 1,
                        [*this, &b](const Index& row, std::span<const Lanes> vectors) {
                          b.interleave(vectors.size(), [&](size_t i) {
                            finish_(index(joined(row, {vectors[i].position})), vectors[i].mask);
                          });
                        });
  }

  bool has_short_rows() const {
    const Expr& length = extents_.back();
    return last() > 0 && length.is_constant() && 0 < length.value() && length.value() < lanes_ &&
           nest_.cost_along(last() - 1, lanes_) < nest_.cost_along(last(), lanes_);
  }

  Tiling by_columns() const {
    return tile_columns(
        *e_, extents_, [*this](const Index& at) { return index(at); },
        [*this](const Index& at) { return e_->element(e_->group().root, index(at)); });
  }

  /// Squares take much code, which work that is done only once must repay by its size.
  std::optional<int64_t> transposed_loop() const {
    const bool is_once = e_->group().root->known == graph::Known::WhenCompiled;
    const int64_t least = is_once ? tuning::kLeastTransposedOnce : tuning::kLeastTransposed;
    const auto is_long = [&](int64_t loop) { return high_estimate(extents_[loop]) > lanes_ / 2; };
    if (high_estimate(numel(extents_)) < least || !is_long(last())) return std::nullopt;
    std::optional<int64_t> best;
    int64_t most = 0;
    for (int64_t loop = 0; loop < last(); ++loop) {
      const int64_t count = is_long(loop) ? nest_.transposed_accesses(loop, last()) : 0;
      if (count > most) std::tie(most, best) = std::pair(count, loop);
    }
    return best;
  }

  /// A tile is a block of squares, so that it uses whole cache lines both ways.
  Tiling by_squares(int64_t down) const {
    const int64_t side = tuning::kTransposedBlock / lanes_;
    const Shape squares{ceil_div(extents_[down], lanes_), ceil_div(extents_.back(), lanes_)};
    const auto emit = [=, *this](const Index& at) {
      Builder& b = e_->builder();
      for_each_in_group(b, squares[0], side, at[down], [&](const Expr& i) {
        for_each_in_group(b, squares[1], side, at.back(), [&](const Expr& j) {
          emit_square(replaced(replaced(at, down, i * lanes_), last(), j * lanes_), down);
        });
      });
    };
    return {replaced(replaced(extents_, down, ceil_div(squares[0], side)), last(),
                     ceil_div(squares[1], side)),
            min(squares[0], side) * min(squares[1], side) * lanes_ * lanes_, emit};
  }

  void emit_square(const Index& corner, int64_t down) const {
    Builder& b = e_->builder();
    const Expr top = b.bind(b.index(corner[down]), {.low = 0});
    const auto emit = [&](const Expr& rows, const Expr& columns) {
      const Lanes across = vector_at(b, 0, columns, lanes_);
      e_->for_each_row_of_square(top, rows, across.position, columns, [&](const Expr& row) {
        finish_(
            index(replaced(replaced(corner, down, row), last(), corner.back() + across.position)),
            across.mask);
      });
    };
    const auto left = [&](int64_t loop) {
      const Expr& extent = extents_[loop];
      if (extent % lanes_ == 0 || always_lt(extent, lanes_)) return min(extent, lanes_);
      return b.name(min(extent - corner[loop], lanes_), {1, lanes_});
    };
    const auto [rows, columns] = std::pair(left(down), left(last()));
    const Mask is_whole = b.where_less(lanes_ - 1, min(rows, columns));
    const bool may_be_whole = !always_lt(min(rows, columns), lanes_);
    if (may_be_whole) b.when(is_whole, [&] { emit(lanes_, lanes_); });
    if (is_whole) b.when(~*is_whole, [&] { emit(rows, columns); });
  }

  Emitter* e_;
  int lanes_;
  SplitShape split_;
  Nest nest_;
  Shape extents_;
  Finish finish_;
};

std::string kind_of(const Group& group) {
  const auto has = [&](Op op) {
    return std::ranges::any_of(group.members, [&](graph::Value node) { return node.is(op); });
  };
  if (group.whole) return std::string(to_string(group.whole->op));
  if (has(Op::Gather)) return "gather";
  return has(Op::Map) || has(Op::Convert) ? "elementwise" : "copy";
}

Tiling tile_strip(Emitter& e) {
  const Shape& shape = e.group().root.shape();
  return tile_rows(trimmed(shape, 0, 1), e.strip(), shape.back(), [&](const Index& row) {
    Builder& b = e.builder();
    for_each_vectors(b, shape.back(), b.target().lanes(), e.vectors_at_once(),
                     [&](std::span<const Lanes> vectors) {
                       b.interleave(vectors.size(), [&](size_t i) {
                         e.finish_root(joined(row, {vectors[i].position}), vectors[i].mask);
                       });
                     });
  });
}

/// As in stacking a few tensors along a last axis, where each part alone would be stored with a
/// stride.
bool joins_columns(const Group& group, int lanes) {
  const graph::Value node = group.anchor;
  return !group.whole && group.placed_parts.empty() &&
         std::ranges::all_of(group.views_to_root, keeps_order) && node.rank() > 1 &&
         node->attributes.axes[0] == node.rank() - 1 && node.size(-1).range().high < lanes &&
         high_estimate(node.size(-2)) >= lanes &&
         std::ranges::all_of(node->operands, [](graph::Value part) { return part.size(-1) == 1; });
}

}  // namespace

Tilings tile_pointwise(Emitter& e) {
  const Group& group = e.group();
  e.describe(kind_of(group));
  if (e.strip()) return {tile_strip(e)};
  const Elements elements(e, group.root.shape(),
                          std::bind_front(offsets_to_finish, std::cref(group)),
                          std::bind_front(&Emitter::finish_root, &e));
  return {elements.tiling(/*is_root=*/!group.whole)};
}

Tilings tile_concat(Emitter& e) {
  const Group& group = e.group();
  const int64_t axis = e.anchor()->attributes.axes[0];
  e.describe("concat");
  if (joins_columns(group, e.builder().target().lanes())) {
    return {tile_columns(e, e.anchor().shape(), std::bind_front(&Group::index_in_root, &group),
                         [&e, axis](const Index& at) {
                           const graph::Value part = e.anchor().operand(at[axis].value());
                           return e.after_epilogue(at, e.element(part, replaced(at, axis, 0)));
                         })};
  }
  Tilings tilings;
  Expr start;
  for (int64_t i = 0; i < std::ssize(e.anchor()->operands); ++i) {
    const graph::Value part = e.anchor().operand(i);
    const auto in_whole = [=](const Index& at) { return replaced(at, axis, start + at[axis]); };
    const auto offsets = [&](const Index& at) {
      return joined(offsets_read(group, part, at), offsets_to_finish(group, in_whole(at)));
    };
    const auto finish = [=, &e](const Index& at, const Mask& mask) {
      e.finish(in_whole(at), e.element(part, at, mask), mask);
    };
    if (std::ranges::count(group.placed_parts, i) == 0)
      tilings.push_back(Elements(e, part.shape(), offsets, finish).tiling(/*is_root=*/false));
    start += part.size(axis);
  }
  return tilings;
}

}  // namespace afterglow::kernels
