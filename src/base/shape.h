// Shapes, tensor types, and the row-major arithmetic on them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/expr.h"

namespace afterglow {

using Shape = std::vector<Expr>;
/// The position of one element: a coordinate for each dimension.
using Index = std::vector<Expr>;
using Ints = std::vector<int64_t>;

/// Of a tensor in a file.
inline constexpr size_t kMostAxes = 64;

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  bool operator==(const TensorType&) const = default;
};

/// Such as "f32[n, 64]".
std::string to_string(const TensorType& type);

Expr numel(std::span<const Expr> shape);
inline Expr byte_size(const TensorType& type) { return numel(type.shape) * size_of(type.dtype); }

inline Shape to_shape(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }
/// Throws VaryingError if a size is symbolic.
Ints to_ints(std::span<const Expr> shape);

/// The row-major offset of `index`, and its inverse.
Expr flatten(std::span<const Expr> index, std::span<const Expr> shape);
Index unflatten(const Expr& offset, std::span<const Expr> shape);

/// The shape that both broadcast to, aligned at the last dimension. Throws Error if there is none.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Axes of two shapes that cover the same elements.
struct ReshapeGroup {
  Ints from;
  Ints to;
};

/// Splits a reshape into its smallest independent parts. Axes of size 1 are in none.
std::vector<ReshapeGroup> reshape_groups(const Shape& from, const Shape& to);

/// `begin`, `begin + 1`, ..., `end - 1`.
Ints axis_range(int64_t begin, int64_t end);
Ints inverse_permutation(const Ints& permutation);

/// The items at `axes`, in that order.
template <typename T>
std::vector<T> pick(const std::vector<T>& items, std::span<const int64_t> axes) {
  std::vector<T> picked;
  picked.reserve(axes.size());
  for (const int64_t axis : axes) picked.push_back(items.at(axis));
  return picked;
}

/// `items` without its first `front` and last `back` entries.
template <typename T>
std::vector<T> trimmed(const std::vector<T>& items, int64_t front, int64_t back) {
  return {items.begin() + front, items.end() - back};
}

template <typename T>
std::vector<T> joined(std::vector<T> front, const std::vector<T>& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// `items` with one entry changed.
template <typename T>
std::vector<T> replaced(std::vector<T> items, int64_t axis, std::type_identity_t<T> item) {
  items.at(axis) = std::move(item);
  return items;
}

}  // namespace afterglow
