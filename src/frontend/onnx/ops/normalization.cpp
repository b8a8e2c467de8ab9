#include "frontend/onnx/element_types.h"
#include "frontend/onnx/operators.h"

namespace afterglow::onnx {
namespace {

/// The input in the precision of its statistics, which is never below float32.
Value stashed(const Operation& op) {
  const bool is_double = op.integer("stash_type", 1) == element_type_of(DType::F64);
  return is_double ? convert(op[0], DType::F64) : floating(op[0]);
}

/// By inputs 1 and 2, which broadcast.
Value scaled_and_shifted(const Operation& op, Value y, DType dtype) {
  const auto parameter = [&](size_t position) {
    return convert(op.broadcaster().fitted(op[position], y.shape()), y.dtype());
  };
  y = y * parameter(1);
  return convert(op.optional(2) ? y + parameter(2) : y, dtype);
}

std::vector<aten::NamedArgument> over_last_axes(const Operation& op) {
  Value x = stashed(op);
  // A feature axis that is declared by a name is as long as its scale.
  if (op[1].rank() == 1 && x.rank() > 0 && op[1].size(0) != 1)
    x = op.broadcaster().with_size(x, x.rank() - 1, op[1].size(0));
  return {{"input", x},
          {"normalized_shape", list_of(trimmed(x.shape(), op.axis(x.rank(), -1), 0))},
          {"eps", op.number("epsilon", 1e-5F)}};
}

Results layer_norm(const Operation& op) {
  const std::vector<Value> all = op.call("aten::native_layer_norm", over_last_axes(op)).values();
  const DType statistics = required_dtype(op.integer("stash_type", 1));
  return {scaled_and_shifted(op, all[0], op[0].dtype()), convert(all[1], statistics),
          convert(all[2], statistics)};
}

Value rms_norm(const Operation& op) {
  return scaled_and_shifted(op, op.apply("aten::rms_norm", over_last_axes(op)), op[1].dtype());
}

/// The input, with as many channels as the parameter in second place has.
Value channelled_input(const Operation& op) {
  require(op[0].rank() >= 2, "the input must have a batch and channels");
  return op.broadcaster().with_size(op[0], 1, op.of_rank(1, 1).size(0));
}

Results batch_norm(const Operation& op) {
  require<UnsupportedError>(op.flag("spatial", true), "spatial=0 is not supported");
  require<UnsupportedError>(op.opset() >= 7 || op.flag("is_test"),
                            "this form is older than opset 7");
  const bool trains = op.flag("training_mode");
  const double momentum = op.number("momentum", 0.9F);
  const Value x = op[0].rank() == 1 ? insert_axis(op[0], 1) : channelled_input(op);
  const auto [means, variances] = std::pair(op.of_rank(3, 1), op.of_rank(4, 1));
  const Value y =
      op.apply("aten::batch_norm", {{"input", x},
                                    {"weight", op[1]},
                                    {"bias", op[2]},
                                    {"running_mean", or_none(trains ? Value() : means)},
                                    {"running_var", or_none(trains ? Value() : variances)},
                                    {"training", trains},
                                    {"eps", op.number("epsilon", 1e-5F)}});
  if (!trains) return op[0].rank() == 1 ? remove_axes(y, {1}) : y;
  const std::vector<Value> own =
      op.call("aten::var_mean", {{"self", floating(x)},
                                 {"dim", list_of(joined({0}, axis_range(2, x.rank())))},
                                 {"correction", Expr(0)}})
          .values();
  const auto updated = [&](Value old, Value now) {
    return convert(convert(old, now.dtype()) * momentum + now * (1 - momentum), old.dtype());
  };
  return {y, updated(means, own[1]), updated(variances, own[0])};
}

/// The scale and the bias may be for each group or for each channel.
Value in_groups(const Operation& op, Value x, const Expr& groups, bool are_per_group) {
  const auto per_channel = [&](Value parameter) {
    if (!are_per_group) return parameter;
    return op.apply("aten::repeat_interleave",
                    {{"self", parameter}, {"repeats", x.size(1) / groups}});
  };
  return op.apply("aten::group_norm", {{"input", x},
                                       {"num_groups", groups},
                                       {"weight", per_channel(op[1])},
                                       {"bias", per_channel(op[2])},
                                       {"eps", op.number("epsilon", 1e-5F)}});
}

/// Exporters spell a group norm as this between two reshapes, which would hide the channels.
Value instance_norm(const Operation& op) {
  const Value x = channelled_input(op);
  const Value image = below_reshapes(x);
  if (image != x && image.rank() > 2 && image.size(0) == x.size(0) && always_lt(0, x.size(1)) &&
      image.size(1) % x.size(1) == 0 && numel(image.shape()) != 0)
    return reshape(in_groups(op, image, x.size(1), true), x.shape());
  return op.apply("aten::instance_norm", {{"input", x},
                                          {"weight", op[1]},
                                          {"bias", op[2]},
                                          {"use_input_stats", true},
                                          {"eps", op.number("epsilon", 1e-5F)}});
}

Value group_norm(const Operation& op) {
  const Value x = stashed(op);
  require(x.rank() >= 2, "the input must have a batch and channels");
  return convert(in_groups(op, x, op.count("num_groups"), op.opset() < 21), op[0].dtype());
}

Value unit_length(Value x, const Operation& op) {
  const Value length = op.apply("aten::linalg_vector_norm", {{"self", x},
                                                             {"ord", Expr(op.count("p", 2))},
                                                             {"dim", Expr(op.axis(x.rank(), -1))},
                                                             {"keepdim", true}});
  return select(equal(length, 0), 0, x / length);
}

Value standardized(Value x, const Operation& op) {
  const Ints axes = wrap_axes(op.integers("axes", {0, 2, 3}), x.rank());
  const std::vector<Value> moments =
      op.call("aten::std_mean",
              {{"self", x}, {"dim", list_of(axes)}, {"correction", Expr(0)}, {"keepdim", true}})
          .values();
  return (x - moments[1]) / (moments[0] + op.number("epsilon", 1e-9F));
}

Value local_response(Value x, const Operation& op) {
  constexpr int64_t kWidest = 1024;
  require(x.rank() >= 2, "the input must have a batch and channels");
  const int64_t size = op.count("size");
  require<UnsupportedError>(size <= kWidest, "its size is over {}", kWidest);
  const Shape none(x.rank());
  const Value squares = pad(x * x, replaced(none, 1, (size - 1) / 2), replaced(none, 1, size / 2));
  Value total = slice(squares, 1, 0, x.size(1));
  for (int64_t i = 1; i < size; ++i) total = total + slice(squares, 1, i, x.size(1));
  const Value base =
      total * (op.number("alpha", 1e-4F) / static_cast<double>(size)) + op.number("bias", 1);
  return x / map(Fn::Pow, {base, op.number("beta", 0.75F)});
}

}  // namespace

void define_normalization(Operators& operators) {
  operators.define("LayerNormalization", layer_norm);
  // ONNX Runtime's own name for it, which it puts into the standard's domain.
  operators.define("RMSNormalization SimplifiedLayerNormalization", rms_norm);
  operators.define("BatchNormalization", batch_norm);
  operators.define("InstanceNormalization", instance_norm);
  operators.define("GroupNormalization", group_norm);
  operators.define("LpNormalization", on_floats(unit_length));
  operators.define("MeanVarianceNormalization", on_floats(standardized));
  operators.define("LRN", on_floats(local_response));
}

}  // namespace afterglow::onnx
