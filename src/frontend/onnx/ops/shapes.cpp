// Operators that read or change shapes, and move no element unless an order changes.
#include <algorithm>

#include "frontend/onnx/operators.h"

namespace afterglow::onnx {
namespace {

Value shape_of(const Operation& op) {
  const int64_t rank = op[0].rank();
  const auto limit = [&](const char* name, int64_t otherwise) {
    const int64_t given = op.integer(name, otherwise);
    return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  const int64_t start = limit("start", 0);
  return slice(op.apply("aten::_shape_as_tensor", {{"self", op[0]}}), 0, start,
               std::max<int64_t>(limit("end", rank) - start, 0));
}

/// A shape whose 0 and -1 show only in the call, with the sizes that they stand for.
Value resolved(const Operation& op, Value shape, bool allows_zero) {
  const int64_t rank = shape.size(0).value();
  if (!allows_zero) {
    const Value own = op.apply("aten::_shape_as_tensor", {{"self", op[0]}});
    shape = select(equal(shape, 0), slice(pad(own, {0}, {rank}), 0, 0, rank), shape);
  }
  const Value is_rest = equal(shape, -1);
  const Value others = reduce(Op::ReduceProd, select(is_rest, 1, shape), {0});
  const Value all = size_value(op.graph(), DType::I64, numel(op[0].shape()));
  return select(is_rest, map(Fn::Div, {all, maximum(others, 1)}), shape);
}

/// A computed size that is 0 only in some calls is taken as it is, and copies none. That is then an
/// error, unless the result is empty either way.
Value reshaped(const Operation& op) {
  const Value x = op[0];
  const bool allows_zero = op.flag("allowzero");
  const bool shows_late =
      op[1].rank() == 1 && Folder::is_opaque(op[1]) && !op.folder().can_fix(op[1]);
  Shape shape = op.folder().shape(shows_late ? resolved(op, op[1], allows_zero) : op[1]);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !allows_zero) {
      require(axis < x.rank(), "there is no dimension {} to copy", axis);
      shape[axis] = x.size(axis);
    }
    if (shape[axis] != -1)
      aten::require_sizes(op.graph(), at_least(shape[axis], 0), "a size is negative");
  }
  // ONNX Runtime works out a -1 beside a 0 from the sizes that are not 0.
  if (const auto rest = std::ranges::find(shape, -1);
      rest != shape.end() && allows_zero && numel(shape) == 0) {
    const auto without_zeros = [](Shape sizes) {
      std::erase(sizes, 0);
      return numel(sizes);
    };
    *rest = without_zeros(x.shape()) / -without_zeros(shape);
  }
  return op.apply("aten::reshape", {{"self", x}, {"shape", list_of(shape)}});
}

Value flattened(const Operation& op) {
  const Shape& shape = op[0].shape();
  const int64_t rank = op[0].rank();
  const int64_t axis = op.integer("axis", 1) == rank ? rank : op.axis(rank, 1);
  return reshape(op[0], {numel(trimmed(shape, 0, rank - axis)), numel(trimmed(shape, axis, 0))});
}

Value squeezed(const Operation& op) {
  Value x = op[0];
  Ints axes = wrap_axes(op.fixed_integers("axes", 1).value_or(Ints()), x.rank());
  if (axes.empty()) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      require<VaryingError>(x.size(axis).is_constant() || always_lt(1, x.size(axis)),
                            "whether it removes dimension {} depends on the size", axis);
      if (x.size(axis) == 1) axes.push_back(axis);
    }
  }
  for (const int64_t axis : axes) x = op.broadcaster().with_size(x, axis, 1);
  return remove_axes(x, axes);
}

Value unsqueezed(const Operation& op) {
  Value x = op[0];
  Ints axes = op.fixed_integers("axes", 1).value_or(Ints());
  require(axes.size() <= kMostAxes, "it adds more than {} dimensions", kMostAxes);
  axes = wrap_axes(axes, x.rank() + std::ssize(axes));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) x = insert_axis(x, axis);
  return x;
}

Value transposed(const Operation& op) {
  const Ints axes = axis_range(0, op[0].rank());
  return transpose(op[0],
                   wrap_axes(op.integers("perm", {axes.rbegin(), axes.rend()}), op[0].rank()));
}

Value expanded(const Operation& op) {
  const Shape shape = op.broadcaster().common_shape(op[0].shape(), op.counts(1));
  return broadcast(op.broadcaster().fitted(op[0], shape), shape);
}

Value tiled(const Operation& op) {
  const Shape repeats = op.counts(1);
  require(std::ssize(repeats) == op[0].rank(), "it needs a number of repeats for each dimension");
  return op.apply("aten::repeat", {{"self", op[0]}, {"repeats", list_of(repeats)}});
}

/// The library's shuffles have the mode CRD, in which a block's channels are neighbours.
Definition shuffle(bool to_space) {
  return [to_space](const Operation& op) {
    const Value x = op.of_rank(0, 4);
    const Expr side = op.count("blocksize");
    const bool is_interleaved = op.choice("mode", {"DCR", "CRD"}) == "DCR";
    const auto regrouped = [&](Value y, const Expr& groups) {
      if (!is_interleaved || y.size(1) == 0) return y;
      const Shape split{y.size(0), groups, y.size(1) / groups, y.size(2), y.size(3)};
      return aten::checked_reshape(swap_axes(aten::checked_reshape(y, split), 1, 2), y.shape());
    };
    if (to_space)
      return op.apply("aten::pixel_shuffle",
                      {{"self", regrouped(x, side * side)}, {"factor", side}});
    return regrouped(op.apply("aten::pixel_unshuffle", {{"self", x}, {"factor", side}}), x.size(1));
  };
}

}  // namespace

void define_shapes(Operators& operators) {
  operators.define("Identity", [](const Operation& op) { return Results{op.item(0)}; });
  operators.define("Shape", shape_of);
  operators.define("Size", [](const Operation& op) {
    return size_value(op.graph(), DType::I64, numel(op[0].shape()));
  });
  operators.define("Reshape", reshaped);
  operators.define("Flatten", flattened);
  operators.define("Squeeze", squeezed);
  operators.define("Unsqueeze", unsqueezed);
  operators.define("Transpose", transposed);
  operators.define("Expand", expanded);
  operators.define("Tile", tiled);
  operators.define("DepthToSpace", shuffle(true));
  operators.define("SpaceToDepth", shuffle(false));
}

}  // namespace afterglow::onnx
