#include "frontend/aten/dims.h"
#include "frontend/aten/promotion.h"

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
      a.shape.push_back(window_count(x.graph(), before[axis] + x.size(axis + 1) + after[axis],
                                     a.window[axis], steps[axis], dilations[axis]));
    }
    return x.graph().add(Op::Conv, {x, weight}, std::move(a));
  }
};

void read_padding(const Argument& padding, Convolution& conv) {
  if (!padding.is<std::string>()) {
    conv.before = conv.after = sizes_per_dimension(padding, conv.spatial_rank());
    for (const Expr& amount : conv.before)
      require_sizes(conv.x.graph(), at_least(amount, 0), "the padding is negative");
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

/// A transposed convolution with stride s deals its outputs into s phases. Each phase is a plain
/// convolution with every s-th tap, mirrored, and phases with equally many taps make one together.
class Transposed {
 public:
  Transposed(Convolution conv, const Shape& output_padding)
      : conv_(std::move(conv)), rank_(conv_.spatial_rank()) {
    const Shape w = conv_.weight.shape();
    require(w[0] % conv_.groups == 0, "the weight does not divide into {} groups", conv_.groups);
    require<UnsupportedError>(numel(w) != 0, "the weight is empty");
    conv_.weight =
        reshape(conv_.weight, joined({conv_.groups, w[0] / conv_.groups}, trimmed(w, 1, 0)));
    for (int64_t axis = 0; axis < rank_; ++axis) {
      const int64_t step = conv_.steps[axis];
      require(step > 0 && conv_.dilations[axis] > 0, "the stride and dilation must be positive");
      const Expr reach = (w[axis + 2] - 1) * conv_.dilations[axis];
      sizes_.push_back((conv_.x.size(axis + 1) - 1) * step + reach + 1 + output_padding[axis] -
                       conv_.before[axis] - conv_.after[axis]);
      if (!sizes_.back().is_constant())
        require_sizes(conv_.x.graph(), at_least(sizes_.back(), 1), "the output is too small");
      if (conv_.dilations[axis] == 1 || step == 1) continue;
      conv_.x = spread(conv_.x, axis + 1,
                       std::exchange(conv_.steps[axis], 1));  // phases would be irregular
    }
    for (int64_t axis = 0; axis < rank_; ++axis) {
      const int64_t step = conv_.steps[axis];
      const Expr least_reach = max(w[axis + 2] / step - 1, 0) * conv_.dilations[axis];
      skipped_.push_back(min(conv_.before[axis] / step, least_reach));
    }
  }

  Value build() const {
    // [batch, position..., group, phase..., channel]
    const Value phases = from_axis(0, conv_.weight);
    Ints order{0};
    Shape merged{phases.size(0)};
    for (int64_t axis = 0; axis < rank_; ++axis) {
      order.insert(order.end(), {axis + 1, rank_ + axis + 2});
      merged.push_back(phases.size(axis + 1) * conv_.steps[axis]);
    }
    Value y = reshape(transpose(phases, joined(order, {rank_ + 1, phases.rank() - 1})),
                      joined(merged, {phases.size(-1) * conv_.groups}));
    for (int64_t axis = 0; axis < rank_; ++axis)
      y = slice(y, axis + 1, conv_.before[axis] - skipped_[axis] * conv_.steps[axis], sizes_[axis]);
    return y;
  }

 private:
  /// `weight` is [group, phase for each earlier axis..., input, output, tap...].
  Value from_axis(int64_t axis, Value weight) const {
    if (axis == rank_) return convolve(weight);
    const int64_t at = (2 * axis) + 3;
    const int64_t step = conv_.steps[axis];
    const int64_t taps = weight.size(at).value();
    if (step == 1)  // one phase
      return from_axis(axis + 1, insert_axis(slice(weight, at, taps - 1, taps, -1), axis + 1));
    std::vector<Value> parts;
    for (const auto& [first, end] : {std::pair(int64_t{0}, taps % step), {taps % step, step}}) {
      if (first == end) continue;
      const Expr count = ceil_div(taps - first, step);
      const Value picks =
          insert_axis(iota(weight.graph(), end - first, first), 1) +
          (size_value(weight.graph(), DType::I64, count - 1) - iota(weight.graph(), count)) * step;
      parts.push_back(from_axis(axis + 1, move_axis(take(weight, at, picks), at, axis + 1)));
    }
    return concat(std::move(parts), rank_ + axis + 2);
  }

  Value convolve(Value weight) const {
    weight = swap_axes(weight, rank_ + 1, rank_ + 2);
    const Shape outputs = trimmed(weight.shape(), 0, rank_ + 1);
    Convolution plain = conv_;
    plain.weight = reshape(weight, joined({numel(outputs)}, trimmed(weight.shape(), rank_ + 2, 0)));
    Shape pixels{conv_.x.size(0)};
    for (int64_t axis = 0; axis < rank_; ++axis) {
      pixels.push_back(
          ceil_div(conv_.before[axis] + sizes_[axis], std::exchange(plain.steps[axis], 1)) -
          skipped_[axis]);
      plain.before[axis] = plain.reach(axis) - skipped_[axis];
      plain.after[axis] = pixels.back() + skipped_[axis] - conv_.x.size(axis + 1);
    }
    const Shape shape = joined(pixels, outputs);
    if (numel(weight.shape()) == 0) return full(weight.graph(), {weight.dtype(), shape}, 0);
    return reshape(plain.build(), shape);
  }

  Convolution conv_;
  int64_t rank_;
  Shape sizes_;    // of the result
  Shape skipped_;  // the first positions of each phase, which the padding would cut off
};

Convolution read_convolution(const Call& c, Value x) {
  const Value weight = c["weight"].value();
  const int64_t spatial_rank = weight.rank() - 2;
  require(spatial_rank >= 1, "the weight must have at least 3 dimensions");
  require(weight.dtype() == x.dtype(), "the input is {}, but the weight is {}",
          long_name(x.dtype()), long_name(weight.dtype()));
  Convolution conv{.x = channels_last(widened(x), spatial_rank),
                   .weight = widened(weight),
                   .groups = c["groups"].integer(),
                   .steps = per_dimension(c["stride"], spatial_rank),
                   .dilations = per_dimension(c["dilation"], spatial_rank)};
  require(conv.groups > 0, "groups must be positive");
  for (const Expr& count : {weight.size(0), weight.size(1)}) {
    if (!count.is_constant()) require_channels(c.graph(), count);
  }
  read_padding(c["padding"], conv);
  conv.after = padding_after(c, conv.after);
  return conv;
}

Value convolution(const Call& c, bool is_transposed) {
  c.ignore({"benchmark", "deterministic", "cudnn_enabled", "allow_tf32", "output_padding"});
  const Convolution conv = read_convolution(c, c.self());
  Value y =
      is_transposed
          ? Transposed(conv, to_shape(per_dimension(c["output_padding"], conv.spatial_rank())))
                .build()
          : conv.build();
  if (c["bias"]) {
    const Value bias = c["bias"].value();
    require(bias.shape() == Shape{y.size(-1)}, "a bias of shape {} does not fit {} channels",
            bias.shape(), y.size(-1));
    y = y + convert(bias, y.dtype());
  }
  return channels_first(convert(y, c.self().dtype()), c.self());
}

/// A weight's gradient as a product with the pixels under each tap, which serves varying sizes.
Value weight_gradient_by_taps(const Convolution& conv, Value incoming) {
  const Shape& shape = conv.weight.shape();
  const int64_t rank = conv.spatial_rank();
  Value taps =
      pad(conv.x, joined(joined({0}, conv.before), {0}), joined(joined({0}, conv.after), {0}));
  Ints order{(2 * rank) + 1, 0};  // of [batch, (position, tap)..., channel]
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Value positions = insert_axis(iota(taps.graph(), incoming.size(axis + 1)), 1);
    taps = take(
        taps, axis + 1,
        positions * conv.steps[axis] + iota(taps.graph(), shape[axis + 2]) * conv.dilations[axis]);
    order.insert(order.begin() + 1, (2 * axis) + 2);
  }
  for (int64_t axis = 0; axis < rank; ++axis) order.push_back((2 * axis) + 1);
  const Expr pixels = numel(trimmed(incoming.shape(), 0, 1));
  const Value rows =
      reshape(transpose(taps, order), {conv.groups, numel(trimmed(shape, 1, 0)), pixels});
  const Value columns =
      swap_axes(reshape(incoming, {pixels, conv.groups, shape[0] / conv.groups}), 0, 1);
  return reshape(swap_axes(matmul(rows, columns), 1, 2), shape);
}

/// The gradient of the weight of `conv`, whose result has the gradient `incoming`. That is the
/// filter of another convolution, in which the batch and the channels have changed places.
Value weight_gradient(const Convolution& conv, Value incoming) {
  if (!numel(incoming.shape()).is_constant()) return weight_gradient_by_taps(conv, incoming);
  const Shape& shape = conv.weight.shape();
  const int64_t last = conv.x.rank() - 1;
  const Shape pixels = trimmed(conv.x.shape(), 1, 1);
  const Value grouped =
      reshape(conv.x, joined(trimmed(conv.x.shape(), 0, 1), {conv.groups, shape[1]}));
  Convolution swapped = conv;
  swapped.x = reshape(swap_axes(grouped, 0, last + 1),
                      joined(joined({shape[1]}, pixels), {conv.x.size(0) * conv.groups}));
  swapped.weight = move_axis(incoming, last, 0);
  std::swap(swapped.steps, swapped.dilations);
  for (int64_t axis = 0; axis < conv.spatial_rank(); ++axis) {
    swapped.after[axis] =
        swapped.reach(axis) + conv.reach(axis) + 1 - conv.before[axis] - pixels[axis];
  }
  return move_axis(swapped.build(), last, 0);
}

/// A transposed convolution's gradients are those of the plain one in the other direction.
Argument::List convolution_backward(const Call& c) {
  c.ignore({"bias_sizes", "output_padding"});
  const Value input = c["input"].value();
  const Convolution forward = read_convolution(c, input);
  const Convolution backward = read_convolution(c, c["grad_output"].value());
  Value of_input;
  Value of_weight;
  if (c["transposed"].flag()) {
    of_input = backward.build();
    for (int64_t axis = 1; axis <= forward.spatial_rank(); ++axis)
      of_input = slice(of_input, axis, 0, forward.x.size(axis));
    of_weight = weight_gradient(backward, forward.x);
  } else {
    Shape unread;
    for (int64_t axis = 0; axis < forward.spatial_rank(); ++axis) {
      unread.push_back(forward.x.size(axis + 1) + forward.before[axis] * 2 - forward.reach(axis) -
                       1 - (backward.x.size(axis + 1) - 1) * forward.steps[axis]);
    }
    of_input = Transposed(backward, unread).build();
    of_weight = weight_gradient(forward, backward.x);
  }
  const Ints pixels = axis_range(0, backward.x.rank() - 1);
  Argument::List gradients;
  for (const Value gradient :
       {channels_first(of_input, input), of_weight, remove_axes(sum(backward.x, pixels), pixels)}) {
    const bool is_wanted = c["output_mask"].list().at(gradients.size()).flag();
    gradients.emplace_back();
    if (is_wanted) gradients.back() = convert(gradient, input.dtype());
  }
  return gradients;
}

}  // namespace

void define_convolutions(Library& library) {
  library.define("conv1d conv2d conv3d _convolution_mode",
                 [](const Call& c) { return convolution(c, false); });
  library.define("conv_transpose1d conv_transpose2d conv_transpose3d",
                 [](const Call& c) { return convolution(c, true); });
  library.define("convolution_backward", convolution_backward);
  library.define("convolution _convolution",
                 [](const Call& c) { return convolution(c, c["transposed"].flag()); });
}

}  // namespace afterglow::aten
