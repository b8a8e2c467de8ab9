// Cutting, joining and padding.
#include "frontend/onnx/ops/slicing.h"

#include <algorithm>

#include "frontend/onnx/operators.h"

namespace afterglow::onnx {
namespace {

/// Exporters spell an open end as any of several large numbers. It would stay in every later size
/// as a minimum, so the axis is assumed to be shorter.
Expr without_sentinel(Graph& graph, const Expr& position, const Expr& size) {
  constexpr int64_t kLarge = int64_t{1} << 24;
  if (!position.is_constant()) return position;
  const int64_t at = std::clamp(position.value(), -kBeyondAnySize, kBeyondAnySize);
  if (std::abs(at) < kLarge || size.is_constant()) return at;
  if (std::abs(at) < kBeyondAnySize) graph.add_condition(at_most(size, std::abs(at) - 1));
  return at > 0 ? size : -size - 1;
}

Value sliced_along(const Operation& op, Value x, int64_t axis, Expr start, Expr end, int64_t step) {
  constexpr int64_t kLongestStep = int64_t{1} << 40;
  require(step != 0, "a step is 0");
  step = std::clamp(step, -kLongestStep, kLongestStep);
  const Expr size = x.size(axis);
  // As in ONNX Runtime, the highest integer leaves the end open in either direction.
  if (step < 0 && end.is_constant() && end.value() >= INT32_MAX) end = -kBeyondAnySize;
  start = without_sentinel(op.graph(), start, size);
  end = without_sentinel(op.graph(), end, size);
  if (step > 0) {
    return op.apply(
        "aten::slice",
        {{"self", x}, {"dim", Expr(axis)}, {"start", start}, {"end", end}, {"step", Expr(step)}});
  }
  const auto clamped = [&](const Expr& at, int64_t lowest) {
    return min(max(at + size * indicator(at_most(at, -1)), lowest), size - 1);
  };
  start = clamped(start, 0);
  return slice(x, axis, start, ceil_div(max(start - clamped(end, -1), 0), -step), step);
}

Value sliced(const Operation& op) {
  Value x = op[0];
  const auto positions = [&](const char* name, size_t input) {
    return op.has(name) ? to_shape(op.integers(name)) : op.folder().limits(op[input]);
  };
  const Shape starts = positions("starts", 1);
  const Shape ends = positions("ends", 2);
  const Ints axes =
      wrap_axes(op.fixed_integers("axes", 3).value_or(axis_range(0, std::ssize(starts))), x.rank());
  const Ints steps = op.fixed_integers("steps", 4).value_or(Ints(starts.size(), 1));
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps differ in length");
  for (size_t i = 0; i < axes.size(); ++i)
    x = sliced_along(op, x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

Results split_tensor(const Operation& op) {
  const int64_t axis = op.axis(op[0].rank(), 0);
  const auto count = static_cast<int64_t>(op.output_count());
  require(count > 0 && op.integer("num_outputs", count) == count,
          "num_outputs is not the number of its outputs");
  Shape lengths = op.shape("split", 1).value_or(Shape());
  if (lengths.empty()) {
    const Expr& size = op[0].size(axis);
    const Expr each = op.has("num_outputs") ? ceil_div(size, count) : size / count;
    lengths.assign(count, each);
    if (op.has("num_outputs")) lengths.back() = size - each * (count - 1);
  }
  require(std::ssize(lengths) == count, "it has {} lengths for {} outputs", lengths.size(), count);
  const std::vector<Value> parts = split(op, op[0], axis, lengths);
  return {parts.begin(), parts.end()};
}

/// `amounts` are in PyTorch's order, from the last axis.
Value padded_in_mode(const Operation& op, Value x, const Shape& amounts, const std::string& mode,
                     double fill = 0) {
  return op.apply("aten::pad",
                  {{"self", x}, {"pad", list_of(amounts)}, {"mode", mode}, {"value", fill}});
}

Value padded_with(const Operation& op, Value x, const Shape& amounts, Value fill) {
  const std::optional<Scalar> number = as_scalar(op.folder().folded(fill));
  if (number && (number->is_float() || number->to_int() == 0))
    return padded_in_mode(op, x, amounts, "constant", number->to_double());
  const Value is_inside = full(op.graph(), {DType::Bool, x.shape()}, true);
  return select(padded_in_mode(op, is_inside, amounts, "constant"),
                padded_in_mode(op, x, amounts, "constant"), fill);
}

Value padded(const Operation& op) {
  Value x = op[0];
  const Shape pads = op.shape("pads", 1).value_or(Shape());
  const Ints axes =
      wrap_axes(op.fixed_integers("axes", 3).value_or(axis_range(0, x.rank())), x.rank());
  require(pads.size() == 2 * axes.size(), "it needs two pads for each of {} axes, and has {}",
          axes.size(), pads.size());
  const std::string mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Value fill = op.optional(2) && numel(op[2].shape()) != 0
                         ? op.single(2)
                         : scalar_like(x, op.number("value", 0));
  const int64_t last = x.rank() - 1;
  // What is cropped and what is added would both stay in every later size.
  const auto respelled = [&](Value y) {
    for (size_t i = 0; i < axes.size(); ++i)
      y = slice(y, axes[i], 0, op[0].size(axes[i]) + pads[i] + pads[axes.size() + i]);
    return y;
  };
  if (mode == "constant") {
    Shape amounts(2 * x.rank());
    for (size_t i = 0; i < axes.size(); ++i) {
      amounts[2 * (last - axes[i])] = pads[i];
      amounts[(2 * (last - axes[i])) + 1] = pads[axes.size() + i];
    }
    // Padding comes first, so that a crop may reach into it.
    Shape crops;
    for (Expr& amount : amounts) crops.push_back(min(std::exchange(amount, max(amount, 0)), 0));
    return respelled(padded_in_mode(op, padded_with(op, x, amounts, fill), crops, "constant"));
  }
  const std::map<std::string, std::string> names{
      {"reflect", "reflect"}, {"edge", "replicate"}, {"wrap", "circular"}};
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto [before, after] = std::tie(pads[i], pads[axes.size() + i]);
    if (before == 0 && after == 0) continue;
    const Value cropped = padded_in_mode(op, move_axis(x, axes[i], last),
                                         {min(before, 0), min(after, 0)}, "constant");
    x = move_axis(padded_in_mode(op, cropped, {max(before, 0), max(after, 0)}, names.at(mode)),
                  last, axes[i]);
  }
  return respelled(x);
}

Value centre_crop_pad(const Operation& op) {
  const Value x = op[0];
  const Shape sizes = op.folder().shape(op[1]);
  const Ints axes = wrap_axes(op.integers("axes", axis_range(0, x.rank())), x.rank());
  require(sizes.size() == axes.size(), "it needs a size for each axis");
  Shape amounts(2 * x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr growth = sizes[i] - x.size(axes[i]);
    const size_t at = 2 * (x.rank() - 1 - axes[i]);
    amounts[at] = max(growth, 0) / 2 - max(-growth, 0) / 2;
    amounts[at + 1] = growth - amounts[at];
  }
  return padded_in_mode(op, x, amounts, "constant");
}

}  // namespace

Value concatenated(const Operation& op, std::vector<Value> parts, int64_t axis) {
  for (const Value part : parts)
    require(part.rank() == parts[0].rank(), "its inputs differ in rank");
  // As in ONNX Runtime, an empty part need not have the others' shape.
  const auto is_empty = [](Value part) { return numel(part.shape()) == 0; };
  if (!std::ranges::all_of(parts, is_empty))
    std::erase_if(parts, [&](Value x) { return x.size(axis) == 0; });
  Shape shape = parts.at(0).shape();
  for (const Value part : parts) {
    for (int64_t other = 0; other < part.rank(); ++other) {
      if (other != axis) shape[other] = op.broadcaster().same_size(shape[other], part.size(other));
    }
  }
  for (Value& part : parts)
    part = op.broadcaster().with_shape(part, replaced(shape, axis, part.size(axis)));
  return concat(std::move(parts), axis);
}

std::vector<Value> split(const Operation& op, Value x, int64_t axis, const Shape& lengths) {
  return op
      .call("aten::split_with_sizes",
            {{"self", x}, {"sizes", list_of(lengths)}, {"dim", Expr(axis)}})
      .values();
}

void define_slicing(Operators& operators) {
  operators.define("Slice", sliced);
  operators.define("Split", split_tensor);
  operators.define("Concat", [](const Operation& op) {
    const int64_t axis = op.axis(op[0].rank());
    return concatenated(op, op.tensors(), axis);
  });
  operators.define("Pad", padded);
  operators.define("CenterCropPad", centre_crop_pad);
}

}  // namespace afterglow::onnx
