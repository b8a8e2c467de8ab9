// Where a group reads and writes, worked out before any of its loops, so that those can suit it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "kernels/group.h"

namespace afterglow::kernels {

/// The offset of each load that one element of `value` takes. A coordinate that it computes with
/// counts as one too.
std::vector<Expr> offsets_read(const Group& group, graph::Value value, const Index& index);
/// Likewise for the epilogue of one element of the anchor, or else of the root, with its store.
std::vector<Expr> offsets_to_finish(const Group& group, const Index& index);

/// The element of `indices`, if they only count along an axis and stay below `size`.
std::optional<Expr> coordinate(const Group& group, graph::Value indices, Index index,
                               const Expr& size);

using Offsets = std::function<std::vector<Expr>(const Index&)>;

/// A shape whose axes are split wherever an access divides their positions, as below a repeat.
class SplitShape {
 public:
  SplitShape(const Shape& original, const Offsets& offsets_at);

  Shape shape() const;
  Index original(const Index& index) const;

 private:
  bool split_once(const Offsets& offsets_at);

  std::vector<Shape> factors_;  // of each original axis
};

/// The loops over a shape. Neighbouring axes share one where all accesses walk them as one, and
/// axes of size 1 have none.
class Nest {
 public:
  /// Only axes of one kind may merge. Without `kinds`, all are alike. `seldom` are accesses that
  /// count for that, but cost nothing.
  Nest(Shape shape, const Offsets& offsets_at, Ints kinds = {}, const Offsets& seldom = {});

  int64_t loops() const { return std::ssize(axes_); }
  const Ints& axes_of(int64_t loop) const { return axes_[loop]; }
  Shape extents() const;
  /// Into the shape, from a position in each loop.
  Index index(const Index& positions) const;

  /// About how many instructions the accesses of one element take, with lanes along a loop.
  double cost_along(int64_t loop, int lanes) const;
  /// How many accesses go along `down` in memory, and jump along `across`.
  int64_t transposed_accesses(int64_t down, int64_t across) const;

 private:
  /// Of each access. Nothing if it is irregular.
  using Strides = std::vector<std::optional<Expr>>;

  Shape shape_;
  std::vector<Ints> axes_;
  std::vector<Strides> strides_;  // for each loop
  size_t frequent_;               // how many of those cost something
};

}  // namespace afterglow::kernels
