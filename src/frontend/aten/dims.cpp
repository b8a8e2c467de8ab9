#include "frontend/aten/dims.h"

#include <algorithm>

namespace afterglow::aten {

int64_t wrap_dim(int64_t dim, int64_t rank) {
  rank = std::max<int64_t>(rank, 1);
  require<IndexError>(-rank <= dim && dim < rank,
                      "Dimension out of range (expected to be in range of [{}, {}], but got {})",
                      -rank, rank - 1, dim);
  return dim < 0 ? dim + rank : dim;
}

Ints wrap_dims(const Argument& dims, Value x) {
  Ints axes;
  for (const int64_t dim : dims.integers()) {
    const int64_t axis = wrap_dim(dim, x.rank());
    require(std::ranges::count(axes, axis) == 0, "dim {} appears more than once", axis);
    axes.push_back(axis);
  }
  return x.rank() == 0 ? Ints() : axes;
}

Shape sizes_per_dimension(const Argument& argument, int64_t count) {
  Shape values = argument.sizes();
  if (values.size() == 1) values = Shape(count, values[0]);
  require(std::ssize(values) == count, "expected 1 or {} values, got {}", count, values);
  return values;
}

Value channels_last(Value x, int64_t spatial_rank) {
  require(x.rank() == spatial_rank + 1 || x.rank() == spatial_rank + 2,
          "expected an input of {} or {} dimensions, got shape {}", spatial_rank + 1,
          spatial_rank + 2, x.shape());
  for (const Expr& size : trimmed(x.shape(), x.rank() - spatial_rank, 0)) {
    if (!size.is_constant()) require_sizes(x.graph(), at_least(size, 1), "the image is empty");
  }
  return move_axis(with_rank(x, spatial_rank + 2), 1, spatial_rank + 1);
}

Value channels_first(Value y, Value original) {
  y = move_axis(y, y.rank() - 1, 1);
  return original.rank() < y.rank() ? remove_axes(y, {0}) : y;
}

void require_channels(Graph& graph, const Expr& count) {
  require_sizes(graph, at_least(count, 1), "the image has no channels");
}

Shape padding_after(const Call& c, const Shape& otherwise) {
  const Argument& given = c["padding_after"];
  return given ? sizes_per_dimension(given, std::ssize(otherwise)) : otherwise;
}

Expr window_count(Graph& graph, const Expr& padded_size, int64_t window, int64_t step,
                  int64_t dilation) {
  require(window > 0 && step > 0 && dilation > 0,
          "the kernel size, stride and dilation must be positive");
  const Expr extent = Expr(window - 1) * dilation + 1;
  require_sizes(graph, at_least(padded_size, extent),
                "a kernel of size {} does not fit a padded input of size {}", extent, padded_size);
  return (padded_size - extent) / step + 1;
}

}  // namespace afterglow::aten
