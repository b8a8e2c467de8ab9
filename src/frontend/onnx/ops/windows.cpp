// Convolutions and pools.
#include <algorithm>

#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/slicing.h"

namespace afterglow::onnx {
namespace {

using Arguments = std::vector<aten::NamedArgument>;

/// The attributes that say where the windows lie.
struct Window {
  Window(const Operation& op, Ints sizes) : taps(std::move(sizes)) {
    const size_t rank = taps.size();
    const auto list = [&](const char* name, size_t count, int64_t least) {
      constexpr int64_t kLargest = int64_t{1} << 24;
      Ints values = op.integers(name);
      if (values.empty()) values.assign(count, least);
      require(values.size() == count, "{} has {} values, and not {}", name, values.size(), count);
      for (const int64_t value : values)
        require(least <= value && value <= kLargest, "{} is out of range", name);
      return values;
    };
    require(rank > 0, "the window has no dimensions");
    require(op.integers("kernel_shape").empty() || list("kernel_shape", rank, 1) == taps,
            "kernel_shape is not the weight's");
    require(std::ranges::min(taps) > 0, "a size of the window is not positive");
    steps = list("strides", rank, 1);
    dilations = list("dilations", rank, 1);
    const Shape pads = to_shape(list("pads", 2 * rank, 0));
    mode = op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
    before = mode == "VALID" ? Shape(rank) : trimmed(pads, 0, std::ssize(taps));
    after = mode == "VALID" ? Shape(rank) : trimmed(pads, std::ssize(taps), 0);
  }

  int64_t rank() const { return std::ssize(taps); }
  Expr extent(int64_t axis) const { return Expr(taps[axis] - 1) * dilations[axis] + 1; }
  bool keeps_size() const { return mode.starts_with("SAME"); }

  void share_padding(int64_t axis, const Expr& total) {
    before[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[axis] = total - before[axis];
  }

  /// For the windows of a convolution or a pool over `x`.
  Arguments over(Value x) {
    require(x.rank() == rank() + 2, "a window of {} dimensions does not fit shape {}", rank(),
            x.shape());
    for (int64_t axis = 0; keeps_size() && axis < rank(); ++axis) {
      const Expr& size = x.size(axis + 2);
      share_padding(axis,
                    max((ceil_div(size, steps[axis]) - 1) * steps[axis] + extent(axis) - size, 0));
    }
    return arguments(x);
  }

  Arguments arguments(Value x) const {
    return {{"self", x},
            {"kernel_size", list_of(taps)},
            {"stride", list_of(steps)},
            {"dilation", list_of(dilations)},
            {"padding", list_of(before)},
            {"padding_after", list_of(after)}};
  }

  Ints taps;
  Ints steps;
  Ints dilations;
  Shape before;
  Shape after;
  std::string mode;
};

Ints taps_of(Value weight) {
  require(weight.rank() >= 3, "the weight must have at least 3 dimensions");
  return to_ints(trimmed(weight.shape(), 2, 0));
}

Value with_channels(const Operation& op, const Expr& count) {
  require(op[0].rank() == op[1].rank(), "the input and the weight differ in rank");
  require(!never_holds(same(op[0].size(1), count)),
          "the input has {} channels, but the weight needs {}", op[0].size(1), count);
  return op.broadcaster().with_size(op[0], 1, count);
}

Arguments layer_of(const Operation& op) {
  return {
      {"weight", op[1]}, {"bias", or_none(op.optional(2))}, {"groups", Expr(op.count("group", 1))}};
}

Value convolution(const Operation& op) {
  Window window(op, taps_of(op[1]));
  return op.apply(
      "aten::convolution",
      joined(window.over(with_channels(op, op[1].size(1) * op.count("group", 1))), layer_of(op)));
}

Value transposed_convolution(const Operation& op) {
  Window window(op, taps_of(op[1]));
  const Value x = with_channels(op, op[1].size(0));
  const Ints extra = op.integers("output_padding", Ints(window.rank()));
  const Ints wanted = op.integers("output_shape");
  require(
      std::ssize(extra) == window.rank() && (wanted.empty() || std::ssize(wanted) >= window.rank()),
      "output_padding or output_shape does not fit the window");
  for (int64_t axis = 0; axis < window.rank() && (window.keeps_size() || !wanted.empty()); ++axis) {
    const Expr spread = x.size(axis + 2) * window.steps[axis];
    const Expr total = spread - window.steps[axis] + extra[axis] + window.extent(axis) -
                       (wanted.empty() ? spread : wanted[wanted.size() - window.rank() + axis]);
    window.share_padding(axis, max(total, 0));
    if (!wanted.empty()) window.after[axis] += min(total, 0);
  }
  return op.apply("aten::convolution",
                  joined(joined(window.arguments(x), layer_of(op)),
                         {{"transposed", true}, {"output_padding", list_of(extra)}}));
}

aten::Argument pooled(const Operation& op, std::string_view name, Value x,
                      const Arguments& more = {}) {
  Window window(op, op.integers("kernel_shape"));
  require<UnsupportedError>(window.rank() <= 3, "pools have at most 3 spatial dimensions");
  return op.call(fmt::format(fmt::runtime(name), window.rank()),
                 joined(joined(window.over(x), more), {{"ceil_mode", op.flag("ceil_mode")}}));
}

Results max_pool(const Operation& op) {
  const bool is_column_major = op.flag("storage_order");
  if (!op.wants(1)) return pooled(op, "aten::max_pool{}d", op[0]).value();
  const std::vector<Value> both = pooled(op, "aten::max_pool{}d_with_indices", op[0]).values();
  const Shape image = trimmed(op[0].shape(), 2, 0);
  const Expr pixels = numel(image);
  Value places = both[1];
  if (is_column_major) {
    const Ints axes = axis_range(0, std::ssize(image));
    const Value numbers =
        transpose(reshape(iota(op.graph(), pixels), {image.rbegin(), image.rend()}),
                  {axes.rbegin(), axes.rend()});
    places = gather(reshape(numbers, {pixels}), {places});
  }
  const Shape planes = joined({op[0].size(0), op[0].size(1)}, Shape(image.size(), 1));
  return {both[0], places + reshape(iota(op.graph(), numel(planes)), planes) *
                                size_value(op.graph(), DType::I64, pixels)};
}

Value p_norm(const Operation& op, Value x, const std::function<Value(Value)>& add_up) {
  const auto order = static_cast<double>(op.count("p", 2));
  const Value powers = op.apply("aten::pow", {{"self", abs(x)}, {"exponent", order}});
  return op.apply("aten::pow", {{"self", add_up(powers)}, {"exponent", 1 / order}});
}

Ints spatial_axes(Value x) {
  require(x.rank() >= 2, "the input must have a batch and channels");
  return axis_range(2, x.rank());
}

Value max_unpool(const Operation& op) {
  const Value x = op[0];
  const Window window(op, op.integers("kernel_shape"));
  require(x.rank() == window.rank() + 2, "the window does not fit shape {}", x.shape());
  Shape shape = x.shape();
  for (int64_t axis = 0; axis < window.rank(); ++axis)
    shape[axis + 2] = (shape[axis + 2] - 1) * window.steps[axis] + window.taps[axis] -
                      window.before[axis] - window.after[axis];
  if (op.optional(2)) shape = op.folder().shape(op[2]);
  const Value zeros = full(op.graph(), {x.dtype(), {numel(shape)}}, 0);
  return reshape(scatter(Op::Scatter, zeros, {op.broadcaster().with_shape(op[1], x.shape())}, x),
                 shape);
}

/// Adds each column to the pixels under its window.
Value columns_to_image(const Operation& op) {
  const Shape image = op.folder().shape(op[1]);
  const Window window(op, op.folder().fixed(op[2]).values<int64_t>());
  require(std::ssize(image) == window.rank(), "the image and the block differ in rank");
  std::vector<Value> indices;
  Shape grid = to_shape(window.taps);  // the taps, and then the windows
  Shape padded;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    padded.push_back(window.before[axis] + image[axis] + window.after[axis]);
    grid.push_back((padded[axis] - window.extent(axis)) / window.steps[axis] + 1);
  }
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    indices.push_back(coordinates(op.graph(), grid, axis) * window.dilations[axis] +
                      coordinates(op.graph(), grid, window.rank() + axis) * window.steps[axis]);
  }
  const Value x = widened(op.of_rank(0, 3));
  const Shape planes{x.size(0), x.size(1) / numel(to_shape(window.taps))};
  const auto planes_last = [](Value y) {
    return transpose(y, joined(axis_range(2, y.rank()), {0, 1}));
  };
  Value y = scatter(Op::ScatterAdd, full(op.graph(), {x.dtype(), joined(padded, planes)}, 0),
                    indices, planes_last(aten::checked_reshape(x, joined(planes, grid))));
  for (int64_t axis = 0; axis < window.rank(); ++axis)
    y = slice(y, axis, window.before[axis], image[axis]);
  return convert(
      transpose(y, joined({window.rank(), window.rank() + 1}, axis_range(0, window.rank()))),
      op[0].dtype());
}

Results causal_convolution(const Operation& op) {
  const Value x = op.of_rank(0, 3);
  const Expr dilation = op.count("dilation", 1);
  const Shape history = replaced(x.shape(), 2, (op.of_rank(1, 3).size(2) - 1) * dilation);
  const Value past = op.optional(3) ? op.broadcaster().with_shape(op[3], history)
                                    : full(op.graph(), {x.dtype(), history}, 0);
  const Value all = concatenated(op, {past, x}, 2);
  const bool is_activated = op.choice("activation", {"none", "silu", "swish"}) != "none";
  const Value bias = op.optional(2);
  Value y = widened(x);
  if (x.size(2) != 0) {
    y = op.apply("aten::convolution",
                 {{"self", widened(op.broadcaster().with_size(all, 1, op[1].size(0)))},
                  {"weight", widened(op[1])},
                  {"bias", or_none(bias)},
                  {"stride", Expr(1)},
                  {"padding", Expr(0)},
                  {"dilation", dilation},
                  {"groups", op[1].size(0)}});
  }
  return {convert(is_activated ? op.apply("aten::silu", {{"self", y}}) : y, x.dtype()),
          slice(all, 2, x.size(2), history[2])};
}

}  // namespace

void define_windows(Operators& operators) {
  operators.define("Conv", convolution);
  operators.define("ConvTranspose", transposed_convolution);
  operators.define("CausalConvWithState", causal_convolution);
  operators.define("MaxPool", max_pool);
  operators.define("AveragePool", [](const Operation& op) {
    const auto is_dilated = [](int64_t dilation) { return dilation > 1; };
    require<UnsupportedError>(!op.flag("count_include_pad") || !op.flag("ceil_mode") ||
                                  std::ranges::none_of(op.integers("dilations"), is_dilated),
                              "ONNX's reference and ONNX Runtime disagree on what a dilated window "
                              "counts beyond the padding");
    return pooled(op, "aten::avg_pool{}d", op[0],
                  {{"count_include_pad", op.flag("count_include_pad")}})
        .value();
  });
  operators.define(
      "LpPool", on_floats([](Value x, const Operation& op) {
        return p_norm(op, x, [&](Value y) {
          return pooled(op, "aten::avg_pool{}d", y, {{"divisor_override", Expr(1)}}).value();
        });
      }));
  operators.define("GlobalAveragePool",
                   on_floats([](Value x, const Operation&) { return mean(x, spatial_axes(x)); }));
  operators.define("GlobalMaxPool", on_floats([](Value x, const Operation&) {
                     return reduce(Op::ReduceMax, x, spatial_axes(x));
                   }));
  operators.define("GlobalLpPool", on_floats([](Value x, const Operation& op) {
                     return p_norm(op, x, [](Value y) { return sum(y, spatial_axes(y)); });
                   }));
  operators.define("MaxUnpool", max_unpool);
  operators.define("Col2Im", columns_to_image);
}

}  // namespace afterglow::onnx
