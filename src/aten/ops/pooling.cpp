#include "aten/dims.h"
#include "aten/promotion.h"

namespace afterglow::aten {
namespace {

/// The window of a pool over the channels-last `x`.
Attributes window_of(const Call& c, Value x) {
  const int64_t rank = x.rank() - 2;
  Attributes a{.starts = to_shape(per_dimension(c["padding"], rank)),
               .dilations = c["dilation"] ? per_dimension(c["dilation"], rank) : Ints(rank, 1),
               .window = per_dimension(c["kernel_size"], rank)};
  a.steps = c["stride"].sizes().empty() ? a.window : per_dimension(c["stride"], rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Expr& size = x.size(axis + 1);
    const Expr& padding = a.starts[axis];
    const int64_t step = a.steps[axis];
    require(padding.value() <= a.window[axis] / 2,
            "the padding must be at most half the kernel size");
    const Expr overhang = c["ceil_mode"].flag() ? step - 1 : 0;
    Expr count =
        window_count(size + padding * 2 + overhang, a.window[axis], step, a.dilations[axis]);
    if (overhang != 0)
      count = min(count, ceil_div(size + padding, step));  // none starts in padding
    a.shape.push_back(count);
  }
  return a;
}

/// A vector as the spatial axis `axis` of a channels-last tensor like `x`.
Value along(Value vector, int64_t axis, Value x) {
  return reshape(vector, replaced(Shape(x.rank(), 1), axis + 1, vector.size(0)));
}

Value max_pool(const Call& c, int64_t rank) {
  const Value x = channels_last(widened(c.self()), rank);
  return channels_first(convert(c.graph().add(Op::MaxPool, {x}, window_of(c, x)), c.self().dtype()),
                        c.self());
}

/// How many elements each window covers. Any overhang beyond the padding never counts.
Value window_sizes(Value x, const Attributes& a, bool count_padding) {
  Graph& graph = x.graph();
  Value sizes = scalar(graph, DType::I64, 1);
  for (int64_t axis = 0; axis < std::ssize(a.window); ++axis) {
    const int64_t padding = a.starts[axis].value();
    const int64_t margin = count_padding ? padding : 0;
    const Value start = iota(graph, a.shape[axis]) * a.steps[axis] - padding;
    const Value end =
        minimum(start + a.window[axis], size_value(graph, DType::I64, x.size(axis + 1) + margin));
    sizes = sizes * along(end - maximum(start, -margin), axis, x);
  }
  return convert(sizes, x.dtype());
}

Value average_pool(const Call& c, int64_t rank) {
  const Value x = channels_last(widened(c.self()), rank);
  const Attributes a = window_of(c, x);
  Value divisor = window_sizes(x, a, c["count_include_pad"].flag());
  if (const Argument& given = c["divisor_override"]) {
    require(given.size() != 0, "the divisor must not be zero");
    divisor = as_value(c, given, x.dtype());
  }
  return channels_first(convert(c.graph().add(Op::SumPool, {x}, a) / divisor, c.self().dtype()),
                        c.self());
}

/// Sums one spatial axis into `count` bins, which may overlap and differ in size by one, and
/// multiplies `divisor` by their sizes.
Value sum_bins(Value x, int64_t axis, int64_t count, Value& divisor) {
  const int64_t size = x.size(axis + 1).value();
  const Value bins = iota(x.graph(), count);
  const Value start = bins * size / count;
  const Value end = ((bins + 1) * size + (count - 1)) / count;
  divisor = divisor * along(convert(end - start, x.dtype()), axis, x);

  const Value members = insert_axis(start, 1) + iota(x.graph(), ceil_div(size, count) + 1);
  const Value inside = members < insert_axis(end, 1);
  const Value picked = take(x, axis + 1, minimum(members, size - 1));
  const Value mask = reshape(inside, joined(inside.shape(), Shape(x.rank() - axis - 2, 1)));
  return remove_axes(sum(select(mask, picked, 0), {axis + 2}), {axis + 2});
}

Value adaptive_average_pool(const Call& c, int64_t rank) {
  Value x = channels_last(floating(c.self()), rank);
  const Ints counts = per_dimension(c["output_size"], rank);
  Attributes even{.shape = to_shape(counts), .starts = Index(rank), .dilations = Ints(rank, 1)};
  require<UnsupportedError>(numel(even.shape) != 0, "the output is empty");
  if (numel(even.shape) == 1) {
    return channels_first(convert(mean(x, axis_range(1, rank + 1)), c.self().dtype()), c.self());
  }
  Value divisor = scalar_like(x, 1);
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (x.size(axis + 1) % counts[axis] != 0) x = sum_bins(x, axis, counts[axis], divisor);
    even.window.push_back(x.size(axis + 1).value() / counts[axis]);
  }
  even.steps = even.window;
  const int64_t window = numel(to_shape(even.window)).value();
  if (window != 1) x = c.graph().add(Op::SumPool, {x}, even);
  return channels_first(convert(x / (divisor * window), c.self().dtype()), c.self());
}

}  // namespace

void define_pooling(Library& library) {
  for (const int64_t rank : {1, 2, 3}) {
    library.define(fmt::format("max_pool{}d", rank),
                   [rank](const Call& c) { return max_pool(c, rank); });
    library.define(fmt::format("avg_pool{}d", rank),
                   [rank](const Call& c) { return average_pool(c, rank); });
    library.define(fmt::format("adaptive_avg_pool{0}d _adaptive_avg_pool{0}d", rank),
                   [rank](const Call& c) { return adaptive_average_pool(c, rank); });
  }
}

}  // namespace afterglow::aten
