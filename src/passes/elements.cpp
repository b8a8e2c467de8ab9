#include "passes/elements.h"

#include <algorithm>

#include "graph/builders.h"
#include "graph/views.h"

namespace afterglow::passes {

using namespace graph;

Element Element::operand(size_t position) const {
  const Value x = node.operand(position);
  return {x, is_view(node) ? operand_index(node, index) : broadcast_index(index, x.shape())};
}

Element Element::below_views() const {
  Element below = *this;
  while (is_view(below.node)) below = below.operand(0);
  return below;
}

Grid::Grid(Shape shape) : shape_(std::move(shape)) {
  for (const Expr& size : shape_) counters_.push_back(size == 1 ? 0 : Expr::counter("i", size));
}

Value Grid::laid_out(const Element& element) const {
  const Value x = element.node;
  Shape shape(shape_.size(), 1);
  Ints places;  // of its axes in the grid
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t place = std::ranges::find(counters_, element.index[axis]) - counters_.begin();
    places.push_back(place);
    if (x.size(axis) == 1) continue;
    if (place == std::ssize(shape) || shape[place] != 1 || shape_[place] != x.size(axis)) return {};
    shape[place] = x.size(axis);
  }
  Ints order = axis_range(0, x.rank());
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return places[axis]; });
  return reshape(transpose(x, std::move(order)), std::move(shape));
}

}  // namespace afterglow::passes
