#include "base/shape.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace afterglow {

std::string to_string(const TensorType& type) {
  return fmt::format("{}[{}]", type.dtype, fmt::join(type.shape, ", "));
}

Expr numel(std::span<const Expr> shape) {
  return std::accumulate(shape.begin(), shape.end(), Expr(1), std::multiplies<>());
}

Ints to_ints(std::span<const Expr> shape) {
  Ints sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), &Expr::value);
  return sizes;
}

Expr flatten(std::span<const Expr> index, std::span<const Expr> shape) {
  ensure(index.size() == shape.size(), "an index has its shape's rank");
  Expr offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) offset = offset * shape[axis] + index[axis];
  }
  return offset;
}

Index unflatten(const Expr& offset, std::span<const Expr> shape) {
  Index index(shape.size());
  Expr outer;  // the offset in units of the previous axis
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const Expr position = offset / numel(shape.subspan(axis + 1));
    index[axis] = position - outer * shape[axis];
    outer = position;
  }
  return index;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Expr& size = result[a.size() - b.size() + i];
    if (size == 1) size = b[i];
    require(b[i] == 1 || b[i] == size, "shapes {} and {} do not broadcast", a, b);
  }
  return result;
}

std::vector<ReshapeGroup> reshape_groups(const Shape& from, const Shape& to) {
  std::vector<ReshapeGroup> groups;
  Ints pending;
  int64_t next = 0;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] == 1) continue;
    pending.push_back(axis);
    const Expr wanted = numel(pick(from, pending));
    Ints candidates;
    for (int64_t other = next; other < std::ssize(to); ++other) {
      if (to[other] == 1) continue;
      candidates.push_back(other);
      if (numel(pick(to, candidates)) != wanted) continue;
      groups.push_back({std::exchange(pending, {}), candidates});
      next = other + 1;
      break;
    }
  }
  ensure(pending.empty(), "a reshape keeps the number of elements");
  return groups;
}

Ints axis_range(int64_t begin, int64_t end) {
  Ints axes(std::max<int64_t>(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Ints inverse_permutation(const Ints& permutation) {
  Ints inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) {
    inverse.at(permutation[axis]) = axis;
  }
  return inverse;
}

}  // namespace afterglow
