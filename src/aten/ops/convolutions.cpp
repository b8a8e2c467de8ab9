#include "aten/dims.h"
#include "aten/promotion.h"

namespace afterglow::aten {
namespace {

/// A convolution of a channels-last input.
struct Convolution {
  Value x;
  Value weight;
  int64_t groups;
  Ints steps;
  Ints dilations;
  Shape before;  // padding
  Shape after;

  int64_t spatial_rank() const { return weight.rank() - 2; }
  Expr reach(int64_t axis) const { return (weight.size(axis + 2) - 1) * dilations[axis]; }

  Value build() const {
    require(x.size(-1) == weight.size(1) * groups && weight.size(0) % groups == 0,
            "a weight of shape {} in {} groups does not fit an input with {} channels",
            weight.shape(), groups, x.size(-1));
    require<UnsupportedError>(numel(weight.shape()) != 0, "the weight is empty");
    Attributes a{.starts = before,
                 .steps = steps,
                 .dilations = dilations,
                 .window = to_ints(trimmed(weight.shape(), 2, 0))};
    for (int64_t axis = 0; axis < spatial_rank(); ++axis) {
      a.shape.push_back(window_count(before[axis] + x.size(axis + 1) + after[axis], a.window[axis],
                                     steps[axis], dilations[axis]));
    }
    return x.graph().add(Op::Conv, {x, weight}, std::move(a));
  }
};

void read_padding(const Argument& padding, Convolution& conv) {
  if (!padding.is<std::string>()) {
    conv.before = conv.after = to_shape(per_dimension(padding, conv.spatial_rank()));
    return;
  }
  const bool same = padding.text() == "same";
  require(same || padding.text() == "valid", "unknown padding '{}'", padding.text());
  for (int64_t axis = 0; axis < conv.spatial_rank(); ++axis) {
    require(!same || conv.steps[axis] == 1, "padding='same' needs a stride of 1");
    const Expr total = same ? conv.reach(axis) : 0;
    conv.before.push_back(total / 2);
    conv.after.push_back(total - total / 2);
  }
}

/// Puts `step - 1` zeros after each element along an axis.
Value spread(Value x, int64_t axis, int64_t step) {
  const Value opened = insert_axis(x, axis + 1);
  const Shape none(opened.rank());
  return reshape(pad(opened, none, replaced(none, axis + 1, step - 1)),
                 replaced(x.shape(), axis, x.size(axis) * step));
}

/// A transposed convolution is a plain one of the spread-out input with the mirrored weight.
Convolution transposed(Convolution conv, const Ints& output_padding) {
  const Shape w = conv.weight.shape();
  const Shape window = trimmed(w, 2, 0);
  require(w[0] % conv.groups == 0, "the weight does not divide into {} groups", conv.groups);
  const Value grouped =
      reshape(conv.weight, joined({conv.groups, w[0] / conv.groups, w[1]}, window));
  conv.weight =
      reshape(swap_axes(grouped, 1, 2), joined({w[1] * conv.groups, w[0] / conv.groups}, window));

  for (int64_t axis = 0; axis < conv.spatial_rank(); ++axis) {
    const int64_t step = std::exchange(conv.steps[axis], 1);
    require(step > 0, "the stride must be positive");
    conv.weight = slice(conv.weight, axis + 2, window[axis] - 1, window[axis], -1);
    const Expr margin = conv.reach(axis) - conv.before[axis];
    const Expr crop = max(-margin, 0);
    conv.x = spread(conv.x, axis + 1, step);
    conv.x = slice(conv.x, axis + 1, crop, conv.x.size(axis + 1) - crop);
    conv.before[axis] = max(margin, 0);
    conv.after[axis] = margin + output_padding[axis] - (step - 1);
  }
  return conv;
}

Value convolution(const Call& c, bool is_transposed) {
  c.ignore({"benchmark", "deterministic", "cudnn_enabled", "allow_tf32", "output_padding"});
  const Value weight = c["weight"].value();
  const int64_t spatial_rank = weight.rank() - 2;
  require(spatial_rank >= 1, "the weight must have at least 3 dimensions");
  require(weight.dtype() == c.self().dtype(), "the input is {}, but the weight is {}",
          long_name(c.self().dtype()), long_name(weight.dtype()));
  Convolution conv{.x = channels_last(widened(c.self()), spatial_rank),
                   .weight = widened(weight),
                   .groups = c["groups"].integer(),
                   .steps = per_dimension(c["stride"], spatial_rank),
                   .dilations = per_dimension(c["dilation"], spatial_rank)};
  require(conv.groups > 0, "groups must be positive");
  read_padding(c["padding"], conv);
  if (is_transposed) conv = transposed(conv, per_dimension(c["output_padding"], spatial_rank));

  Value y = conv.build();
  if (c["bias"]) {
    const Value bias = c["bias"].value();
    require(bias.shape() == Shape{y.size(-1)}, "a bias of shape {} does not fit {} channels",
            bias.shape(), y.size(-1));
    y = y + convert(bias, y.dtype());
  }
  return channels_first(convert(y, weight.dtype()), c.self());
}

}  // namespace

void define_convolutions(Library& library) {
  library.define("conv1d conv2d conv3d _convolution_mode",
                 [](const Call& c) { return convolution(c, false); });
  library.define("conv_transpose1d conv_transpose2d conv_transpose3d",
                 [](const Call& c) { return convolution(c, true); });
  library.define("convolution _convolution",
                 [](const Call& c) { return convolution(c, c["transposed"].flag()); });
}

}  // namespace afterglow::aten
