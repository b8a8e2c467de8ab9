#include "graph/updates.h"

#include <algorithm>

namespace afterglow::graph {

Attributes with_defaults(Attributes given, const Shape& data, size_t indices) {
  if (given.axes.empty()) given.axes = axis_range(0, static_cast<int64_t>(indices));
  if (given.shape.empty()) given.shape = data;
  if (given.starts.empty()) given.starts.resize(data.size());
  if (given.steps.empty()) given.steps.resize(data.size(), 1);
  return given;
}

Ints indexed_first(const Attributes& window) {
  Ints order = window.axes;
  for (int64_t axis = 0; axis < std::ssize(window.shape); ++axis) {
    if (std::ranges::count(window.axes, axis) == 0) order.push_back(axis);
  }
  return order;
}

Index index_in_whole(const Attributes& slice, const Index& index) {
  Index result = slice.starts;
  for (size_t axis = 0; axis < index.size(); ++axis)
    result[axis] += index[axis] * slice.steps[axis];
  return result;
}

Attributes nested_slice(const Attributes& outer, Attributes inner) {
  inner.starts = index_in_whole(outer, inner.starts);
  for (size_t axis = 0; axis < inner.steps.size(); ++axis) inner.steps[axis] *= outer.steps[axis];
  return inner;
}

}  // namespace afterglow::graph
