// Resize, and Upsample before it. Positions are worked out in float32 and in ONNX Runtime's order,
// because another rounding picks another pixel.
#include <algorithm>
#include <cmath>

#include "frontend/aten/resampling.h"
#include "frontend/onnx/operators.h"

namespace afterglow::onnx {
namespace {

/// One axis of the input and the output.
struct Axis {
  Expr from;
  Expr to;
  Value scale;
  /// With tf_crop_and_resize, the ends of the region as fractions of the input.
  Value start;
  Value end;

  Value number(const Expr& size) const { return size_value(scale.graph(), DType::F32, size); }
};

struct Method {
  explicit Method(const Operation& op)
      : mode(op.choice("mode", {"nearest", "linear", "cubic", "bilinear"})),
        transformation(op.opset() < 11
                           ? "asymmetric"
                           : op.choice("coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                        "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                        "tf_crop_and_resize"})),
        rounding(op.opset() < 11
                     ? "toward_input"
                     : op.choice("nearest_mode",
                                 {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        cubic_coefficient(op.number("cubic_coeff_a", -0.75F)),
        extrapolation(op.number("extrapolation_value", 0)),
        antialiases(op.flag("antialias")),
        excludes_outside(op.flag("exclude_outside")) {}

  bool crops() const { return transformation == "tf_crop_and_resize"; }

  /// Where in the input these positions of the output lie.
  Value source(const Axis& axis, Value position) const {
    const Value x = convert(position, DType::F32);
    const Value has_several = axis.number(axis.to) > 1;
    const auto [reach, steps] =
        std::pair(axis.number(axis.from - 1), axis.number(max(axis.to - 1, 1)));
    if (transformation == "asymmetric") return x / axis.scale;
    if (transformation == "tf_half_pixel_for_nn") return (x + 0.5) / axis.scale;
    if (transformation == "align_corners") return x * reach / steps;
    if (crops()) {
      return select(has_several, axis.start * reach + x * (axis.end - axis.start) * reach / steps,
                    (axis.start + axis.end) * 0.5 * reach);
    }
    const Value centred = (x + 0.5) / axis.scale - 0.5;
    if (transformation == "pytorch_half_pixel") return select(has_several, centred, 0);
    if (transformation == "half_pixel") return centred;
    const Value size = axis.number(axis.from);
    return size / 2 * (1 - axis.number(axis.to) / (axis.scale * size)) + centred;
  }

  Value nearest(const Axis& axis, Value source) const {
    const auto ceil = [](Value x) { return map(Fn::Ceil, {x}); };
    if (rounding == "toward_input") return select(axis.scale < 1, ceil(source), floor(source));
    if (rounding == "round_prefer_floor") return ceil(source - 0.5);
    if (rounding == "round_prefer_ceil") return floor(source + 0.5);
    return rounding == "floor" ? floor(source) : ceil(source);
  }

  /// Whether each pixel of the input becomes `factor` in a row.
  bool repeats() const {
    const bool is_centred = transformation.ends_with("half_pixel") && rounding.starts_with("round");
    return mode == "nearest" &&
           (is_centred || (transformation == "asymmetric" &&
                           (rounding == "floor" || rounding == "toward_input")));
  }

  std::string mode;
  std::string transformation;
  std::string rounding;
  double cubic_coefficient;
  double extrapolation;
  bool antialiases;
  bool excludes_outside;
};

Value source_index(const Axis& axis, Value position) {
  return convert(clamp(position, 0, axis.number(axis.from - 1)), DType::I64);
}

std::vector<aten::Tap> taps_at(const Operation& op, const Method& method, const Axis& axis,
                               Value source, DType dtype) {
  constexpr double kWidest = 64;
  const bool is_cubic = method.mode == "cubic";
  const double squeeze =
      method.antialiases ? std::min(op.folder().fixed(axis.scale).item().to_double(), 1.0) : 1;
  const double support = (is_cubic ? 2 : 1) / squeeze;
  require<UnsupportedError>(0 < support && support <= kWidest,
                            "antialiasing reaches over {} pixels", kWidest);
  const auto reach = static_cast<int>(std::ceil(support));
  const Value low = floor(source);
  std::vector<aten::Tap> taps;
  Value total;
  for (int offset = 1 - reach; offset <= reach; ++offset) {
    const Value position = low + offset;
    const Value d = convert(abs(position - source), dtype) * squeeze;
    const double a = method.cubic_coefficient;
    Value weight =
        is_cubic ? select(d <= 1, aten::cubic_near(d, a), select(d < 2, aten::cubic_far(d, a), 0))
                 : maximum(1 - d, 0);
    if (method.excludes_outside)
      weight = select((position >= 0) & (position < axis.number(axis.from)), weight, 0);
    total = total ? total + weight : weight;
    taps.push_back({source_index(axis, position), weight});
  }
  if (method.antialiases || method.excludes_outside) {
    for (aten::Tap& tap : taps) tap.weight = tap.weight / total;
  }
  return taps;
}

Value item_of(Value vector, int64_t position) { return reshape(slice(vector, 0, position, 1), {}); }

/// Null if it is left out, which is also spelled as an empty tensor.
Value given(const Operation& op, size_t position) {
  const Value x = op.optional(position);
  return x && numel(x.shape()) != 0 ? x : Value();
}

Value scales_of(const Operation& op) {
  if (const AttributeProto* listed = op.attribute("scales"))
    return op.graph().add_constant(
        Array::from(DType::F32, {std::ssize(listed->numbers)}, listed->numbers));
  return given(op, op.opset() < 11 ? 1 : 2);
}

void fit_to_sizes(const Operation& op, std::vector<Axis*>& listed) {
  const Shape sizes = op.folder().shape(op[3]);
  require(sizes.size() == listed.size(), "it needs a size for each of {} axes", listed.size());
  const std::string policy =
      op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  Value common;
  for (size_t i = 0; i < sizes.size(); ++i) {
    Axis& axis = *listed[i];
    axis.to = sizes[i];
    if (axis.to != axis.from) axis.scale = axis.number(axis.to) / axis.number(axis.from);
    common =
        common ? map(policy == "not_larger" ? Fn::Min : Fn::Max, {common, axis.scale}) : axis.scale;
  }
  if (policy == "stretch") return;
  for (Axis* axis : listed) {
    axis->scale = common;
    axis->to =
        op.folder().sizes(convert(floor(common * axis->number(axis->from) + 0.5), DType::I64))[0];
  }
}

std::vector<Axis> read_axes(const Operation& op, const Method& method) {
  std::vector<Axis> axes;
  const Value one = scalar(op.graph(), DType::F32, 1);
  for (const Expr& size : op[0].shape()) axes.push_back({size, size, one});
  std::vector<Axis*> listed;
  for (const int64_t axis :
       wrap_axes(op.integers("axes", axis_range(0, op[0].rank())), op[0].rank()))
    listed.push_back(&axes[axis]);
  const int64_t count = std::ssize(listed);
  if (const Value region = given(op, 1); method.crops()) {
    require(region && region.shape() == Shape{2 * count},
            "it needs a start and an end for each axis");
    for (int64_t i = 0; i < count; ++i) {
      listed[i]->start = op.folder().folded(item_of(convert(region, DType::F32), i));
      listed[i]->end = op.folder().folded(item_of(convert(region, DType::F32), count + i));
    }
  }
  const Value scales = scales_of(op);
  require(static_cast<bool>(scales) != static_cast<bool>(given(op, 3)),
          "it needs either scales or sizes");
  if (!scales) {
    fit_to_sizes(op, listed);
    return axes;
  }
  op.ignore({"keep_aspect_ratio_policy"});
  const std::vector<double> numbers = op.folder().fixed(scales).values<double>();
  require(std::ssize(numbers) == count, "it needs a scale for each of {} axes", count);
  for (int64_t i = 0; i < count; ++i) {
    require(numbers[i] > 0, "a scale is not positive");
    Axis& axis = *listed[i];
    axis.scale = scalar_like(one, numbers[i]);
    if (numbers[i] != 1)
      axis.to = op.folder().sizes(convert(axis.number(axis.from) * axis.scale, DType::I64))[0];
  }
  return axes;
}

bool is_unchanged(const Axis& axis) {
  const auto is = [](Value x, double number) {
    const std::optional<Scalar> own = as_scalar(x);
    return own && own->to_double() == number;
  };
  return axis.from == axis.to && is(axis.scale, 1) &&
         (!axis.start || (is(axis.start, 0) && is(axis.end, 1)));
}

/// `x` is [axis..., channel], and its first axis and channels stay as they are.
Value resized(const Operation& op, const Method& method, Value x, const std::vector<Axis>& axes) {
  Shape grid;
  for (const Axis& axis : axes) grid.push_back(axis.to);
  std::vector<Value> picks;
  Value is_outside;
  for (int64_t i = std::ssize(axes) - 1; i >= 0; --i) {
    const Axis& axis = axes[i];
    picks.insert(picks.begin(), coordinates(op.graph(), grid, i));
    if (is_unchanged(axis)) continue;
    aten::require_sizes(op.graph(), at_least(axis.from, 1) & at_least(axis.to, 0),
                        "a resized dimension is empty");
    const Value source = method.source(axis, picks[0]);
    if (method.crops()) {
      const Value own = (source < 0) | (source > axis.number(axis.from - 1));
      is_outside = is_outside ? is_outside | own : own;
    }
    if (method.mode == "nearest") {
      picks[0] = source_index(axis, method.nearest(axis, source));
    } else {
      x = aten::blend(x, i, taps_at(op, method, axis, source, x.dtype()));
    }
  }
  if (method.mode == "nearest") x = gather(x, picks);
  return is_outside ? select(insert_axis(is_outside, is_outside.rank()), method.extrapolation, x)
                    : x;
}

/// A power of two makes the division by the scale exact, so that the pixels are plainly repeated.
std::optional<int64_t> whole_factor(const Operation& op, const Axis& axis) {
  const std::optional<Array> scale = op.folder().constant(axis.scale);
  const Expr factor = scale ? Expr(scale->item().to_int()) : axis.to / max(axis.from, 1);
  if (!factor.is_constant() || !always_le(factor, 64) ||
      !std::has_single_bit(static_cast<uint64_t>(factor.value())) ||
      axis.to != axis.from * factor ||
      (scale && scale->item().to_double() != static_cast<double>(factor.value())))
    return std::nullopt;
  return factor.value();
}

Value resize(const Operation& op) {
  const Method method(op);
  require<UnsupportedError>(method.mode == "nearest" || is_float(op[0].dtype()),
                            "only floats are interpolated");
  std::vector<Axis> axes = read_axes(op, method);
  if (std::ranges::all_of(axes, is_unchanged)) return op[0];
  Value x = method.mode == "nearest" ? op[0] : widened(op[0]);

  // Whole rows of channels are moved at once: those of axis 1, or of the last, or of a new one.
  int64_t channels = x.rank() > 2 && is_unchanged(axes[1]) ? 1 : x.rank() - 1;
  const bool has_channels = is_unchanged(axes[channels]);
  if (has_channels) {
    axes.erase(axes.begin() + channels);
  } else {
    x = insert_axis(x, ++channels);
  }
  const int64_t last = x.rank() - 1;
  x = move_axis(x, channels, last);
  const auto is_whole = [&](const Axis& axis) { return whole_factor(op, axis).has_value(); };
  if (method.repeats() && std::ranges::all_of(axes, is_whole)) {
    for (int64_t i = 0; i < last; ++i)
      x = op.apply("aten::repeat_interleave",
                   {{"self", x},
                    {"repeats", Expr(whole_factor(op, axes[i]).value_or(1))},
                    {"dim", Expr(i)}});
  } else {
    x = resized(op, method, x, axes);
  }
  return convert(has_channels ? move_axis(x, last, channels) : remove_axes(x, {last}),
                 op[0].dtype());
}

}  // namespace

void define_resize(Operators& operators) { operators.define("Resize Upsample", resize); }

}  // namespace afterglow::onnx
