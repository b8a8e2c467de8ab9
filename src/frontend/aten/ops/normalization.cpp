// Softmax and the normalisation layers.
#include <limits>

#include "frontend/aten/dims.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

Value softmax(Value x, int64_t axis) { return along_axis(Op::Softmax, x, axis); }

/// Gives zeros, not NaN, for a row that is all -inf.
Value safe_softmax(Value x, int64_t axis) {
  return select(equal(reduce(Op::ReduceMax, x, {axis}), Scalar::lowest(x.dtype())), 0,
                softmax(x, axis));
}

Value log_softmax(Value x, int64_t axis) {
  const Value shifted = x - reduce(Op::ReduceMax, x, {axis});
  return shifted - log(sum(exp(shifted), {axis}));
}

Definition along_dim(Value (*body)(Value, int64_t)) {
  return [body](const Call& c) {
    const DType dtype =
        c["half_to_float"].flag() ? DType::F32 : c["dtype"].dtype_or(c.self().dtype());
    const Value x = at_least_1d(floating(convert(c.self(), dtype)));
    return reshape(convert(body(x, wrap_dim(c["dim"], x)), dtype), c.self().shape());
  };
}

/// A parameter with the dtype of `x`, as `shape`.
Value parameter(const Argument& given, Value x, const Shape& shape) {
  require(numel(given.value().shape()) == numel(shape),
          "a parameter of shape {} does not fit an input of shape {}", given.value().shape(),
          x.shape());
  return reshape(convert(given.value(), x.dtype()), shape);
}

Value scale_and_shift(Value y, const Call& c, const Shape& shape) {
  if (c["weight"]) y = y * parameter(c["weight"], y, shape);
  if (c["bias"]) y = y + parameter(c["bias"], y, shape);
  return convert(y, c.self().dtype());
}

Shape channel_shape(Value x) {
  require(x.rank() >= 2, "expected at least 2 dimensions, got {}", x.rank());
  return replaced(Shape(x.rank(), 1), 1, x.size(1));
}

struct Moments {
  Moments(Value x, const Ints& axes, double epsilon)
      : centre(mean(x, axes)),
        deviation(x - centre),
        scale(1 / sqrt(mean(deviation * deviation, axes) + epsilon)) {}

  Value normalized() const { return deviation * scale; }

  Value centre;
  Value deviation;
  Value scale;
};

Ints normalized_axes(const Call& c) {
  const Value x = c.self();
  const Shape shape = c["normalized_shape"].sizes();
  const int64_t first = x.rank() - std::ssize(shape);
  require(!shape.empty() && first >= 0 && trimmed(x.shape(), first, 0) == shape,
          "normalized_shape {} does not fit an input of shape {}", shape, x.shape());
  return axis_range(first, x.rank());
}

Value layer_norm(const Call& c) {
  c.ignore({"cudnn_enable"});
  const Value x = floating(c.self());
  const Ints axes = normalized_axes(c);
  const Shape inner = pick(x.shape(), axes);
  const Value rows = reshape(x, joined(trimmed(x.shape(), 0, std::ssize(axes)), {numel(inner)}));
  const Value y = c.graph().add(Op::Normalize, {rows, scalar_like(x, c["eps"].number())});
  return scale_and_shift(reshape(y, x.shape()), c, inner);
}

/// The statistics come in the parameters' dtype, which may be wider than the input's.
DType statistics_type(const Call& c) {
  return (c["weight"] ? c["weight"].value() : c.self()).dtype();
}

Argument native_layer_norm(const Call& c) {
  const Moments moments(floating(c.self()), normalized_axes(c), c["eps"].number());
  const DType dtype = statistics_type(c);
  return Argument::List{layer_norm(c), convert(moments.centre, dtype),
                        convert(moments.scale, dtype)};
}

Value rms_norm(const Call& c) {
  const Value x = floating(c.self());
  const Ints axes = normalized_axes(c);
  const double machine_epsilon = x.dtype() == DType::F64 ? std::numeric_limits<double>::epsilon()
                                                         : std::numeric_limits<float>::epsilon();
  const Value scale =
      1 / sqrt(mean(x * x, axes) + (c["eps"] ? c["eps"].number() : machine_epsilon));
  return scale_and_shift(x * scale, c, pick(x.shape(), axes));
}

/// Only the channel axis is split, so a channels-last input stays where it is.
Argument::List group_norm(const Call& c, const Expr& groups) {
  const Value x = floating(c.self());
  const Shape per_channel = channel_shape(x);
  require(always_lt(0, groups), "the number of groups must be positive, not {}", groups);
  require_sizes(c.graph(), same(x.size(1) % groups, 0), "{} channels do not divide into {} groups",
                x.size(1), groups);
  require_sizes(c.graph(), at_least(numel(trimmed(x.shape(), 1, 0)), 1), "a group is empty");
  const Value grouped =
      checked_reshape(x, joined({x.size(0), groups, x.size(1) / groups}, trimmed(x.shape(), 2, 0)));
  const Moments moments(grouped, axis_range(2, grouped.rank()), c["eps"].number());
  const auto statistic = [&](Value v) {
    return convert(reshape(v, {x.size(0), groups}), statistics_type(c));
  };
  return {scale_and_shift(checked_reshape(moments.normalized(), x.shape()), c, per_channel),
          statistic(moments.centre), statistic(moments.scale)};
}

/// As PyTorch does, this makes one scale and one shift of the four parameters. fold_batch_norms
/// looks for that form.
Value with_running_statistics(const Call& c) {
  const Value x = floating(c.self());
  const Shape shape = channel_shape(x);
  require(c["running_mean"] && c["running_var"],
          "running statistics are needed in evaluation mode");
  Value scale = 1 / sqrt(parameter(c["running_var"], x, shape) + c["eps"].number());
  if (c["weight"]) scale = scale * parameter(c["weight"], x, shape);
  Value shift = -(parameter(c["running_mean"], x, shape) * scale);
  if (c["bias"]) shift = parameter(c["bias"], x, shape) + shift;
  return convert(x * scale + shift, c.self().dtype());
}

/// Batch norm, or with `per_sample` instance norm.
Value channel_norm(const Call& c, bool from_input, bool per_sample) {
  c.ignore({"momentum", "cudnn_enabled"});
  if (numel(c.self().shape()) == 0) {  // PyTorch checks nothing then
    c.ignore({"weight", "bias", "running_mean", "running_var", "eps"});
    return c.self();
  }
  if (!from_input) return with_running_statistics(c);
  require<UnsupportedError>(!c["running_mean"] && !c["running_var"],
                            "it updates running statistics in training mode");
  const Value x = floating(c.self());
  const Shape shape = channel_shape(x);
  const Ints axes = joined(per_sample ? Ints() : Ints{0}, axis_range(2, x.rank()));
  return scale_and_shift(Moments(x, axes, c["eps"].number()).normalized(), c, shape);
}

Argument native_batch_norm(const Call& c) {
  require<UnsupportedError>(!c["training"].flag(),
                            "batch statistics are not implemented in this form");
  const Value none = full(c.graph(), {statistics_type(c), {0}}, 0);
  return Argument::List{channel_norm(c, false, false), none, none};
}

}  // namespace

void define_normalization(Library& library) {
  library.define("softmax _softmax special_softmax", along_dim(softmax));
  library.define("_safe_softmax", along_dim(safe_softmax));
  library.define("log_softmax _log_softmax special_log_softmax", along_dim(log_softmax));

  library.define("layer_norm", layer_norm);
  library.define("native_layer_norm", native_layer_norm);
  library.define("rms_norm", rms_norm);
  library.define("group_norm", [](const Call& c) {
    c.ignore({"cudnn_enabled"});
    return group_norm(c, c["num_groups"].size())[0];
  });
  library.define("native_group_norm", [](const Call& c) {
    c.ignore({"N", "C", "HxW"});
    return group_norm(c, c["group"].size());
  });
  library.define("batch_norm",
                 [](const Call& c) { return channel_norm(c, c["training"].flag(), false); });
  library.define("instance_norm",
                 [](const Call& c) { return channel_norm(c, c["use_input_stats"].flag(), true); });
  library.define("native_batch_norm _native_batch_norm_legit_no_training", native_batch_norm);
}

}  // namespace afterglow::aten
