// A write through views is imported as one update for each: `x[a][:, i] = y` updates a transpose of
// a slice of x, and then x by that slice. Each would cost a copy of its view. These rules leave one
// update of x itself.
#include "graph/updates.h"

#include <algorithm>

#include "passes/rules.h"

namespace afterglow::passes {

using namespace graph;

namespace {

/// A value as a slice of one that is none.
struct Part {
  Value whole;
  Attributes slice;

  bool operator==(const Part&) const = default;
};

Part part_of(Value x) {
  if (x.is(Op::Slice)) return {x.operand(0), x->attributes};
  return {x, with_defaults({}, x.shape(), 0)};
}

/// What an Update overwrites.
Part target_of(Value update) {
  const auto [whole, slice] = part_of(update.operand(0));
  return {whole, nested_slice(slice, window_of(update))};
}

/// The same kind of update, of other data.
Value moved(Value update, Value data, Value updates, Attributes window) {
  return data.graph().add(update->op, joined({data, updates}, trimmed(update->operands, 2, 0)),
                          std::move(window));
}

/// How many of the updates' first axes are those of the indices.
int64_t index_rank(Value update) { return update.is(Op::Update) ? 0 : update.operand(2).rank(); }

Value below_transpose(Value node) {
  const Value transposed = node.operand(0);
  const Ints& permutation = transposed->attributes.axes;
  const Ints undo = inverse_permutation(permutation);
  const Attributes old = window_of(node);
  const Attributes window{.shape = pick(old.shape, undo),
                          .axes = pick(permutation, old.axes),
                          .starts = pick(old.starts, undo),
                          .steps = pick(old.steps, undo)};
  // The updates' other axes follow the data's.
  const Ints others = pick(permutation, trimmed(indexed_first(old), std::ssize(old.axes), 0));
  const int64_t first = index_rank(node);
  Ints order = axis_range(0, node.operand(1).rank());
  std::ranges::sort(std::span(order).subspan(first), {},
                    [&](int64_t axis) { return others[axis - first]; });
  return transpose(moved(node, transposed.operand(0), transpose(node.operand(1), order), window),
                   permutation);
}

/// For a reshape that only adds and removes axes of size 1, as `select` does.
Value below_reshape(Value node) {
  const Value data = node.operand(0).operand(0);
  if (!is_view(data) || numel(data.shape()) == 0) return {};  // a reshape alone costs nothing
  const Attributes old = window_of(node);
  Attributes window = with_defaults({}, data.shape(), 0);
  Ints axes(node.rank(), -1);
  for (const auto& [from, to] : reshape_groups(data.shape(), node.shape())) {
    if (from.size() != 1 || to.size() != 1) return {};
    axes[to[0]] = from[0];
    window.shape[from[0]] = old.shape[to[0]];
    window.starts[from[0]] = old.starts[to[0]];
    window.steps[from[0]] = old.steps[to[0]];
  }
  window.axes = pick(axes, old.axes);
  if (std::ranges::count(window.axes, -1) > 0 || numel(window.shape) != numel(old.shape)) return {};
  const Shape others = trimmed(pick(window.shape, indexed_first(window)), std::ssize(old.axes), 0);
  const Value updates = node.operand(1);
  const Shape shape =
      joined(trimmed(updates.shape(), 0, updates.rank() - index_rank(node)), others);
  return reshape(moved(node, data, reshape(updates, shape), window), node.shape());
}

/// For an Update by an updated copy of what it overwrites.
Value without_nesting(Value node) {
  const Value inner = node.operand(1);
  if (!is_update(inner) || part_of(inner.operand(0)) != target_of(node)) return {};
  return moved(inner, node.operand(0), inner.operand(1),
               nested_slice(window_of(node), window_of(inner)));
}

/// Likewise if that copy was reshaped, as in `x[a].view(-1, n)[i] = y`. If the slice is a run of
/// whole rows of n, then x can be reshaped instead.
Value without_reshaped_nesting(Value node) {
  const Value inner = below_reshapes(node.operand(1));
  if (!is_update(inner) || inner.rank() == 0 || node.rank() == 0 ||
      part_of(below_reshapes(inner.operand(0))) != target_of(node))
    return {};
  const Attributes outer = window_of(node);
  const Shape row = trimmed(node.shape(), 1, 0);
  if (outer.shape != joined({1}, row) || std::ranges::count(outer.steps, 1) != node.rank() ||
      std::ranges::count(trimmed(outer.starts, 1, 0), 0) != node.rank() - 1)
    return {};
  const Value data =
      reshape(node.operand(0), replaced(inner.shape(), 0, node.size(0) * inner.size(0)));
  Attributes window = window_of(inner);
  window.starts[0] += outer.starts[0] * inner.size(0);
  return reshape(moved(inner, data, inner.operand(1), window), node.shape());
}

}  // namespace

Value simplify_update(Value node) {
  if (!is_update(node)) return {};
  const Value data = node.operand(0);
  if (node.is(Op::Update)) {
    if (part_of(node.operand(1)) == target_of(node)) return data;  // as `x[i] += 1` ends
    if (const Value flat = without_nesting(node)) return flat;
    if (const Value flat = without_reshaped_nesting(node)) return flat;
  }
  if (data.is(Op::Transpose)) return below_transpose(node);
  return data.is(Op::Reshape) ? below_reshape(node) : Value();
}

}  // namespace afterglow::passes
