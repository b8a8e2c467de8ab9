#include "frontend/aten/dims.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

/// The window of a pool over the channels-last `x`.
Attributes window_of(const Call& c, Value x) {
  const int64_t rank = x.rank() - 2;
  require_channels(c.graph(), x.size(-1));
  Attributes a{.starts = sizes_per_dimension(c["padding"], rank),
               .dilations = c["dilation"] ? per_dimension(c["dilation"], rank) : Ints(rank, 1),
               .window = per_dimension(c["kernel_size"], rank)};
  a.steps = c["stride"].sizes().empty() ? a.window : per_dimension(c["stride"], rank);
  const Shape after = padding_after(c, a.starts);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Expr& size = x.size(axis + 1);
    const Expr& padding = a.starts[axis];
    const int64_t step = a.steps[axis];
    require(c.has("padding_after") || padding.value() <= a.window[axis] / 2,
            "the padding must be at most half the kernel size");
    const Expr overhang = c["ceil_mode"].flag() ? step - 1 : 0;
    Expr count = window_count(c.graph(), size + padding + after[axis] + overhang, a.window[axis],
                              step, a.dilations[axis]);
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
Value window_sizes(Value x, const Attributes& a, const Shape& after, bool count_padding) {
  Graph& graph = x.graph();
  Value sizes = scalar(graph, DType::I64, 1);
  for (int64_t axis = 0; axis < std::ssize(a.window); ++axis) {
    const Expr& padding = a.starts[axis];
    const bool is_whole = always_le(window_reach(a, axis) + 1, x.size(axis + 1) + after[axis]);
    if (is_whole && (count_padding || (padding == 0 && after[axis] == 0))) {
      sizes = sizes * a.window[axis];
      continue;
    }
    const Value start =
        iota(graph, a.shape[axis]) * a.steps[axis] - size_value(graph, DType::I64, padding);
    const auto taps_before = [&](const Expr& limit) {
      const int64_t dilation = a.dilations[axis];
      const Value distance = size_value(graph, DType::I64, limit) - start;
      return clamp((distance + (dilation - 1)) / dilation, 0, a.window[axis]);
    };
    sizes = sizes * along(count_padding ? taps_before(x.size(axis + 1) + after[axis])
                                        : taps_before(x.size(axis + 1)) - taps_before(0),
                          axis, x);
  }
  return convert(sizes, x.dtype());
}

Value divisor_of(const Call& c, Value x, const Attributes& a) {
  const Value sizes = window_sizes(x, a, padding_after(c, a.starts), c["count_include_pad"].flag());
  const Argument& given = c["divisor_override"];
  if (!given) return sizes;
  require(given.size() != 0, "the divisor must not be zero");
  return as_value(c, given, x.dtype());
}

Value average_pool(const Call& c, int64_t rank) {
  const Value x = channels_last(widened(c.self()), rank);
  const Attributes a = window_of(c, x);
  const bool needs_whole_window = rank == 3 && !c.has("padding_after");  // even with padding
  for (int64_t axis = 0; needs_whole_window && axis < rank; ++axis) {
    require_sizes(c.graph(), at_least(x.size(axis + 1), a.window[axis]),
                  "the input is smaller than the kernel");
  }
  const Value y = c.graph().add(Op::SumPool, {x}, a) / divisor_of(c, x, a);
  return channels_first(convert(y, c.self().dtype()), c.self());
}

/// The inputs of each window, listed: [window, member]. Windows need not be regular.
struct Members {
  Value positions;  // never out of range
  Value is_member;
};

Members listed(Value positions, Value end, const Expr& size) {
  const Value last = size_value(positions.graph(), DType::I64, size - 1);
  return {clamp(positions, 0, last), (positions >= 0) & (positions < end)};
}

/// Of an adaptive pool along one axis. They may overlap, and differ in size by one.
Members bins(Graph& graph, const Expr& size, const Expr& count) {
  const Value numbers = insert_axis(iota(graph, count), 1);
  const Value length = size_value(graph, DType::I64, size);
  const Expr divisor = max(count, 1);
  const Value parts = size_value(graph, DType::I64, divisor);
  const Expr most = ceil_div(size, divisor) + (size % divisor == 0 ? 0 : 1);
  return listed(numbers * length / parts + iota(graph, most),
                ((numbers + 1) * length + (parts - 1)) / parts, size);
}

/// All of a pool's windows over the channels-last `x`, with the pixels numbered row by row.
struct Windows {
  Windows(const Call& c, Value x, const Argument& adaptive_counts) {
    Graph& graph = c.graph();
    const int64_t rank = x.rank() - 2;
    const Attributes a = adaptive_counts
                             ? Attributes{.shape = sizes_per_dimension(adaptive_counts, rank)}
                             : window_of(c, x);
    require<UnsupportedError>(numel(a.shape) != 0, "the output is empty");
    if (c.self().rank() == x.rank()) require_channels(graph, x.size(-1));  // only in a batch
    counts = a.shape;
    Value positions = scalar(graph, DType::I64, 0);
    Value is_member = scalar(graph, DType::Bool, true);
    for (int64_t axis = 0; axis < rank; ++axis) {
      const Expr& size = x.size(axis + 1);
      const Value length = size_value(graph, DType::I64, size);
      if (!adaptive_counts && a.starts[axis] != 0) {
        require_sizes<UnsupportedError>(graph, at_least(size, a.dilations[axis]),
                                        "a window may lie wholly in the padding");
      }
      const Members along =
          adaptive_counts
              ? bins(graph, size, counts[axis])
              : listed(insert_axis(iota(graph, counts[axis]), 1) * a.steps[axis] -
                           a.starts[axis].value() + iota(graph, a.window[axis]) * a.dilations[axis],
                       length, size);
      const Shape shape = replaced(replaced(Shape(2 * rank, 1), axis, counts[axis]), rank + axis,
                                   along.positions.size(1));
      positions = positions * length + reshape(along.positions, shape);
      is_member = is_member & reshape(along.is_member, shape);
    }
    const Shape table{numel(counts), numel(trimmed(positions.shape(), rank, 0))};
    members = {reshape(positions, table), reshape(is_member, table)};
  }

  Shape counts;
  Members members;
};

/// [batch, pixel, channel]
Value with_flat_pixels(Value x) {
  return reshape(x, {x.size(0), numel(trimmed(x.shape(), 1, 1)), x.size(-1)});
}

/// The position is the first of the largest, or the last of the NaNs.
Argument::List max_pool_with_indices(const Call& c, int64_t rank) {
  const Value x = channels_last(widened(c.self()), rank);
  const Windows windows(c, x, c["output_size"]);
  const Value positions = insert_axis(windows.members.positions, 2);
  const Value is_member = insert_axis(windows.members.is_member, 2);
  const Value pixels = with_flat_pixels(x);
  const bool is_global =
      c["output_size"] && windows.members.positions.shape() == Shape{1, pixels.size(1)};
  const Value picked = is_global ? insert_axis(pixels, 1)
                                 : select(is_member, take(pixels, 1, windows.members.positions),
                                          Scalar::lowest(x.dtype()));
  const Value largest = reduce(Op::ReduceMax, picked, {2});
  const Value rank_of_member =
      select(is_nan(picked), ~positions,
             select(is_member & equal(picked, largest), positions, Scalar::highest(DType::I64)));
  const Value best = reduce(Op::ReduceMin, rank_of_member, {2});
  const auto shaped = [&](Value y) {
    return channels_first(reshape(y, joined(joined({x.size(0)}, windows.counts), {x.size(-1)})),
                          c.self());
  };
  return {c["output_size"] ? convert(shaped(largest), c.self().dtype()) : max_pool(c, rank),
          shaped(select(best < 0, ~best, best))};
}

Value max_pool_backward(const Call& c, int64_t rank) {
  c.ignore({"kernel_size", "stride", "padding", "dilation", "ceil_mode"});
  const auto flat = [&](Value v) {
    return reshape(
        v, joined(trimmed(v.shape(), 0, rank), {numel(trimmed(v.shape(), v.rank() - rank, 0))}));
  };
  const Value x = c["self"].value();
  const Value image = channels_last(x, rank);
  if (c.has("kernel_size") || x.rank() == image.rank()) require_channels(c.graph(), image.size(-1));
  const Argument sums = c.run("aten::scatter_add", {{"self", flat(full(c.graph(), x.type(), 0))},
                                                    {"dim", Expr(-1)},
                                                    {"index", flat(c["indices"].value())},
                                                    {"src", flat(c["grad_output"].value())}});
  return reshape(sums.value(), x.shape());
}

Value average_pool_backward(const Call& c, int64_t rank) {
  const Value x = channels_last(widened(c["self"].value()), rank);
  Value incoming = channels_last(widened(c["grad_output"].value()), rank);
  const Shape counts = trimmed(incoming.shape(), 1, 1);
  const bool adapts = !c.has("kernel_size");
  const auto [positions, is_member] =
      Windows(c, x, adapts ? Argument::List(counts.begin(), counts.end()) : Argument()).members;
  const Value divisor = adapts
                            ? reshape(sum(convert(is_member, x.dtype()), {1}), joined(counts, {1}))
                            : divisor_of(c, x, window_of(c, x));
  incoming = swap_axes(with_flat_pixels(incoming / divisor), 0, 1);
  const Value shares =
      select(insert_axis(insert_axis(is_member, 2), 3), insert_axis(incoming, 1), 0);
  const Value zeros = full(c.graph(), swap_axes(with_flat_pixels(x), 0, 1).type(), 0);
  const Value sums = swap_axes(scatter(Op::ScatterAdd, zeros, {positions}, shares), 0, 1);
  return channels_first(convert(reshape(sums, x.shape()), c.self().dtype()), c.self());
}

/// Sums one spatial axis into `count` bins, and multiplies `divisor` by their sizes.
Value sum_bins(Value x, int64_t axis, const Expr& count, Value& divisor) {
  const auto [positions, is_member] = bins(x.graph(), x.size(axis + 1), count);
  divisor = divisor * along(sum(convert(is_member, x.dtype()), {1}), axis, x);
  const Value mask = reshape(is_member, joined(is_member.shape(), Shape(x.rank() - axis - 2, 1)));
  return remove_axes(sum(select(mask, take(x, axis + 1, positions), 0), {axis + 2}), {axis + 2});
}

Value adaptive_average_pool(const Call& c, int64_t rank) {
  Value x = channels_last(floating(c.self()), rank);
  const Shape counts = sizes_per_dimension(c["output_size"], rank);
  Attributes even{.shape = counts, .starts = Index(rank), .dilations = Ints(rank, 1)};
  require<UnsupportedError>(numel(even.shape) != 0, "the output is empty");
  if (numel(even.shape) == 1) {
    return channels_first(convert(mean(x, axis_range(1, rank + 1)), c.self().dtype()), c.self());
  }
  Value divisor = scalar_like(x, 1);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Expr size = x.size(axis + 1);
    const bool is_even =
        size.is_constant() && counts[axis].is_constant() && size % counts[axis] == 0;
    if (!is_even) x = sum_bins(x, axis, counts[axis], divisor);
    even.window.push_back(is_even ? (size / counts[axis]).value() : 1);
  }
  even.steps = even.window;
  const int64_t window = numel(to_shape(even.window)).value();
  if (window != 1) x = c.graph().add(Op::SumPool, {x}, even);
  return channels_first(convert(x / (divisor * window), c.self().dtype()), c.self());
}

}  // namespace

void define_pooling(Library& library) {
  for (const int64_t rank : {1, 2, 3}) {
    const auto define = [&](std::string_view names, auto body) {
      library.define(fmt::format(fmt::runtime(names), rank),
                     [=](const Call& c) { return body(c, rank); });
    };
    define("max_pool{0}d", max_pool);
    define("max_pool{0}d_with_indices adaptive_max_pool{0}d", max_pool_with_indices);
    define("avg_pool{0}d", average_pool);
    define("adaptive_avg_pool{0}d", adaptive_average_pool);
    if (rank == 1) continue;  // PyTorch has the rest only for 2 and 3 dimensions
    define("_adaptive_avg_pool{0}d", adaptive_average_pool);
    define("max_pool{0}d_with_indices_backward adaptive_max_pool{0}d_backward", max_pool_backward);
    define("avg_pool{0}d_backward _adaptive_avg_pool{0}d_backward", average_pool_backward);
  }
}

}  // namespace afterglow::aten
