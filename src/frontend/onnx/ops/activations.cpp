// The activations that have attributes or several inputs.
#include "frontend/onnx/ops/activations.h"

#include "frontend/onnx/operators.h"

namespace afterglow::onnx {
namespace {

Value elu(const Operation& op, Value x, double alpha, double scale) {
  return op.apply("aten::elu",
                  {{"self", x}, {"alpha", alpha}, {"scale", scale}, {"input_scale", 1.0}});
}

Value gelu(Value x, const Operation& op) {
  return op.apply("aten::gelu",
                  {{"self", x}, {"approximate", op.choice("approximate", {"none", "tanh"})}});
}

Value swish(const Operation& op, Value x, double alpha) {
  if (alpha == 1) return op.apply("aten::silu", {{"self", x}});
  return x * op.apply("aten::sigmoid", {{"self", x * alpha}});
}

/// The second input, with the shape of the first.
Value gated(const Operation& op) {
  return floating(op.broadcaster().with_shape(op[1], op[0].shape()));
}

Value with_bias(Value x, const Operation& op) {
  return op.optional(1) ? x + floating(op.broadcaster().fitted(op[1], x.shape())) : x;
}

/// Before opset 13, all axes from the given one on count as one.
Definition along_rows(Value (*body)(const Operation&, Value, int64_t axis)) {
  return [body](const Operation& op) {
    const Value x = op[0];
    if (op.opset() >= 13) return body(op, x, op.axis(x.rank(), -1));
    const int64_t axis = op.axis(x.rank(), 1);
    const Shape rows =
        joined(trimmed(x.shape(), 0, x.rank() - axis), {numel(trimmed(x.shape(), axis, 0))});
    return reshape(body(op, reshape(x, rows), axis), x.shape());
  };
}

Value softmax(const Operation& op, Value x, int64_t axis) {
  return op.apply("aten::softmax", {{"self", x}, {"dim", Expr(axis)}});
}

Value log_softmax(const Operation& op, Value x, int64_t axis) {
  return op.apply("aten::log_softmax", {{"self", x}, {"dim", Expr(axis)}});
}

Value hardmax(const Operation& op, Value x, int64_t axis) {
  if (numel(x.shape()) == 0) return x;
  const Value best =
      op.apply("aten::argmax", {{"self", x}, {"dim", Expr(axis)}, {"keepdim", true}});
  return convert(equal(best, coordinates(op.graph(), x.shape(), axis)), x.dtype());
}

Results dropout(const Operation& op) {
  op.ignore({"ratio", "seed"});
  const bool has_ratio = static_cast<bool>(op.optional(1));
  const bool trains = op.optional(2) && op.fixed(2).to_int() != 0;
  require<UnsupportedError>(!trains || (has_ratio && op.fixed(1).to_double() == 0),
                            "dropout is random in training mode");
  return {op[0],
          full(op.graph(), {op.opset() < 10 ? op[0].dtype() : DType::Bool, op[0].shape()}, 1)};
}

}  // namespace

void define_activations(Operators& operators) {
  const auto define = [&](std::string_view types,
                          std::function<Value(Value, const Operation&)> body) {
    operators.define(types, on_floats(std::move(body)));
  };
  define("LeakyRelu", [](Value x, const Operation& op) {
    return op.apply("aten::leaky_relu",
                    {{"self", x}, {"negative_slope", op.number("alpha", 0.01F)}});
  });
  define("Elu", [](Value x, const Operation& op) { return elu(op, x, op.number("alpha", 1), 1); });
  define("Selu", [](Value x, const Operation& op) {
    return elu(op, x, op.number("alpha", 1.6732632F), op.number("gamma", 1.050701F));
  });
  define("Celu", [](Value x, const Operation& op) {
    return op.apply("aten::celu", {{"self", x}, {"alpha", op.number("alpha", 1)}});
  });
  define("HardSigmoid", [](Value x, const Operation& op) {
    return HardSigmoid{op.number("alpha", HardSigmoid::kUsualSlope),
                       op.number("beta", HardSigmoid::kUsualShift)}(x);
  });
  define("ThresholdedRelu",
         [](Value x, const Operation& op) { return select(x > op.number("alpha", 1), x, 0); });
  define("Softplus", [](Value x, const Operation& op) {
    const double where_linear = x.dtype() == DType::F64 ? 40 : 20;
    return op.apply("aten::softplus", {{"self", x}, {"beta", 1.0}, {"threshold", where_linear}});
  });
  define("Softsign", [](Value x, const Operation&) { return x / (abs(x) + 1); });
  define("Gelu com.microsoft::Gelu", gelu);
  define("Swish", [](Value x, const Operation& op) { return swish(op, x, op.number("alpha", 1)); });
  define("GeGLU", [](Value x, const Operation& op) { return gelu(x, op) * gated(op); });
  define("SwiGLU", [](Value x, const Operation& op) {
    return swish(op, x, op.number("alpha", 1)) * gated(op);
  });
  define("com.microsoft::QuickGelu",
         [](Value x, const Operation& op) { return swish(op, x, op.number("alpha", 1.702F)); });
  define("com.microsoft::BiasGelu",
         [](Value x, const Operation& op) { return gelu(with_bias(x, op), op); });
  define("com.microsoft::FastGelu", [](Value x, const Operation& op) {
    return op.apply("aten::gelu",
                    {{"self", with_bias(x, op)}, {"approximate", std::string("tanh")}});
  });

  operators.define("PRelu", [](const Operation& op) {
    const std::vector<Value> in = op.broadcaster().aligned({widened(op[0]), widened(op[1])});
    return convert(select(in[0] < 0, in[0] * in[1], in[0]), op[0].dtype());
  });
  operators.define("Shrink", [](const Operation& op) {
    const Value x = is_float(op[0].dtype()) ? widened(op[0]) : convert(op[0], DType::F64);
    const auto [width, bias] = std::pair(op.number("lambd", 0.5F), op.number("bias", 0));
    return convert(select(x < -width, x + bias, select(x > width, x - bias, 0)), op[0].dtype());
  });
  operators.define("Softmax", along_rows(softmax));
  operators.define("LogSoftmax", along_rows(log_softmax));
  operators.define("Hardmax", along_rows(hardmax));
  operators.define("Dropout", dropout);
}

}  // namespace afterglow::onnx
