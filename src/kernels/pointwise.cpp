#include <algorithm>

#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using graph::Op;

/// Whether walking axes `first` and up as one keeps every access consecutive or constant.
bool can_merge_from(const Group& group, int64_t first) {
  const Shape& shape = group.root.shape();
  if (group.whole &&
      (trimmed(shape, first + 1, 0) != trimmed(group.whole.shape(), first + 1, 0) ||
       std::ranges::count(trimmed(group.slice.steps, first, 0), 1) != std::ssize(shape) - first))
    return false;
  return std::ranges::all_of(group.members, [&](graph::Value node) {
    if (node.is(Op::Reshape)) return true;
    if (!node.is(Op::Map) && !node.is(Op::Convert)) return false;
    return std::ranges::all_of(node->operands, [&](graph::Value operand) {
      if (operand.shape() == node.shape() || numel(operand.shape()) == 1) return true;
      if (node.shape() != shape) return false;
      const Shape inner = trimmed(operand.shape(), first, 0);
      return numel(inner) == 1 || inner == trimmed(shape, first, 0);
    });
  });
}

/// Visits every element of `shape`, with the axes from `first_inner` on in vectors.
void for_each_element(Emitter& e, const Shape& shape, int64_t first_inner,
                      const std::function<void(const Index&, const Mask&)>& body) {
  const Shape outer = trimmed(shape, 0, std::ssize(shape) - first_inner);
  const Shape inner = trimmed(shape, first_inner, 0);
  const int width = numel(inner) == 1 ? 1 : e.builder().target().lanes();
  parallel_for_each_vector(e.builder(), joined(outer, {numel(inner)}), width, 1,
                           [&](const Index& index, const Mask& mask) {
                             body(joined(trimmed(index, 0, 1), unflatten(index.back(), inner)),
                                  mask);
                           });
}

int64_t last_long_axis(const Shape& shape) {
  int64_t axis = std::max<int64_t>(std::ssize(shape) - 1, 0);
  while (axis > 0 && shape[axis] == 1) --axis;
  return axis;
}

/// Whether it moves a few planes, such as an image's colours, to the last axis.
bool interleaves_planes(const Group& group, int lanes) {
  const graph::Value root = group.root;
  if (group.whole || root.rank() < 2 || !root.size(-1).is_constant() ||
      estimate(root.size(-2)) < lanes)
    return false;
  const int64_t planes = root.size(-1).value();
  return planes > 1 && planes <= std::min<int64_t>(tuning::kImageChannels, lanes - 1) &&
         std::ranges::any_of(group.members, [](graph::Value node) {
           return node.is(Op::Transpose) && node->attributes.axes.back() != node.rank() - 1;
         });
}

/// The lanes go along each plane, where they are consecutive and all have work.
void emit_interleaving(Emitter& e, int lanes) {
  loops::Builder& b = e.builder();
  const graph::Value root = e.group().root;
  const Expr& rows = root.size(-2);
  const Shape grid = joined(trimmed(root.shape(), 0, 2), {ceil_div(rows, lanes)});
  parallel_for_each(b, grid, root.size(-1) * lanes, [&](const Index& at) {
    const Index outer = trimmed(at, 0, 1);
    const Expr first = at.back() * lanes;
    b.when(b.where_less(first + lanes - 1, rows),
           [&] { e.finish_root_rows(joined(outer, {first})); });
    if (rows % lanes == 0) return;
    b.partial_loop(
        rows, max(first, rows - rows % lanes), min(first + lanes, rows), [&](const Expr& row) {
          b.loop(root.size(-1), [&](const Expr& i) { e.finish_root(joined(outer, {row, i}), {}); });
        });
  });
}

}  // namespace

void emit_pointwise(Emitter& e) {
  const Group& group = e.group();
  if (const int lanes = e.builder().target().lanes(); interleaves_planes(group, lanes)) {
    emit_interleaving(e, lanes);
  } else {
    int64_t first_inner = last_long_axis(group.root.shape());
    while (first_inner > 0 && can_merge_from(group, first_inner - 1)) --first_inner;
    for_each_element(e, group.root.shape(), first_inner,
                     [&](const Index& index, const Mask& mask) { e.finish_root(index, mask); });
  }

  const auto has = [&](Op op) {
    return std::ranges::any_of(group.members, [&](graph::Value node) { return node.is(op); });
  };
  if (group.whole) {
    e.describe(std::string(to_string(group.whole->op)));
  } else if (has(Op::Gather)) {
    e.describe("gather");
  } else {
    e.describe(has(Op::Map) || has(Op::Convert) ? "elementwise" : "copy");
  }
}

void emit_concat(Emitter& e) {
  const int64_t axis = e.anchor()->attributes.axes[0];
  Expr start;
  for (int64_t i = 0; i < std::ssize(e.anchor()->operands); ++i) {
    const graph::Value part = e.anchor().operand(i);
    if (std::ranges::count(e.group().placed_parts, i) == 0) {
      for_each_element(e, part.shape(), last_long_axis(part.shape()),
                       [&](const Index& index, const Mask& mask) {
                         e.finish(replaced(index, axis, start + index[axis]),
                                  e.element(part, index, mask), mask);
                       });
    }
    start += part.size(axis);
  }
  e.describe("concat");
}

}  // namespace afterglow::kernels
