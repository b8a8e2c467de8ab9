// The layers that ONNX Runtime's optimizers fuse. The compiler fuses for itself, so they are taken
// apart again.
#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/activations.h"
#include "frontend/onnx/ops/quantization.h"

namespace afterglow::onnx {
namespace {

Value added(const Operation& op, Value x, Value other) {
  return other ? op.run_as("Add", {x, widened(other)})[0].tensor : x;
}

Value normalized(const Operation& op, std::string_view name, Value x, Value scale, Value shift) {
  require(x.rank() > 0 && scale.rank() == 1,
          "the input needs a dimension, and the scale must be a vector");
  return op.apply(name, {{"input", op.broadcaster().with_size(x, x.rank() - 1, scale.size(0))},
                         {"normalized_shape", scale.size(0)},
                         {"weight", scale},
                         {"bias", or_none(shift)},
                         {"eps", op.number("epsilon", 1e-12F)}});
}

Definition skip_norm(bool is_centred) {
  return [is_centred](const Operation& op) {
    require<UnsupportedError>(!op.wants(1) && !op.wants(2), "its statistics are not supported");
    const Value total =
        added(op, added(op, floating(op[0]), op.optional(is_centred ? 4 : 3)), op[1]);
    const Value y = normalized(op, is_centred ? "aten::layer_norm" : "aten::rms_norm", total, op[2],
                               is_centred ? op.optional(3) : Value());
    return Results{convert(y, op[0].dtype()), Item(), Item(), convert(total, op[0].dtype())};
  };
}

/// `decode` makes floats of rows of the table or the parameter at a position.
Results embedded(const Operation& op, const std::function<Value(size_t, Value)>& decode,
                 Value positions) {
  op.ignore({"mask_index_type"});
  const Value tokens = op.of_rank(0, 2);
  const auto rows = [&](size_t table, Value index) {
    return decode(table, op.apply("aten::embedding", {{"weight", op[table]}, {"indices", index}}));
  };
  Value total =
      added(op, rows(2, tokens), rows(3, positions ? positions : iota(op.graph(), tokens.size(1))));
  if (op.optional(1)) total = added(op, total, rows(4, op[1]));
  const Value lengths =
      op.optional(7) ? remove_axes(sum(convert(equal(op.of_rank(7, 2), 1), DType::I32), {1}), {1})
                     : full(op.graph(), {DType::I32, {tokens.size(0)}}, 0);
  const DType dtype = is_float(op[2].dtype()) ? op[2].dtype() : DType::F32;
  return {
      convert(normalized(op, "aten::layer_norm", total, decode(5, op[5]), decode(6, op[6])), dtype),
      lengths, convert(total, dtype)};
}

/// `parameters` are the attributes that the activation would have as an operator of its own.
Value activated(const Operation& op, Value x, const std::vector<double>& parameters) {
  const std::string name =
      op.choice("activation", {"Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip"});
  if (name == "Relu" || name == "Sigmoid" || name == "Tanh") return op.run_as(name, {x})[0].tensor;
  require(parameters.size() >= (name == "LeakyRelu" ? 1 : 2),
          "the activation's parameters are missing");
  if (name == "LeakyRelu")
    return op.apply("aten::leaky_relu", {{"self", x}, {"negative_slope", parameters[0]}});
  const Value y = floating(x);
  return convert(name == "Clip" ? clamp(y, parameters[0], parameters[1])
                                : HardSigmoid{parameters[0], parameters[1]}(y),
                 x.dtype());
}

Value fused_conv(const Operation& op) {
  const Value y =
      added(op, widened(op.run_as("Conv", {op[0], op[1], op.item(2)})[0].tensor), op.optional(3));
  const AttributeProto* parameters = op.attribute("activation_params");
  return convert(
      op.has("activation")
          ? activated(op, y, parameters != nullptr ? parameters->numbers : std::vector<double>())
          : y,
      op[0].dtype());
}

Value fused_gemm(const Operation& op) {
  const Value y = op.run_as("Gemm", {op[0], op[1], op.item(2)})[0].tensor;
  std::vector<double> parameters;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (op.has(name)) parameters.push_back(op.number(name));
  }
  return op.has("activation") ? activated(op, y, parameters) : y;
}

}  // namespace

void define_contrib_layers(Operators& operators) {
  operators.define("com.microsoft::SkipLayerNormalization", skip_norm(true));
  operators.define("com.microsoft::SkipSimplifiedLayerNormalization", skip_norm(false));
  operators.define("com.microsoft::EmbedLayerNormalization", [](const Operation& op) {
    return embedded(op, [](size_t, Value x) { return floating(x); }, op.optional(8));
  });
  operators.define("com.microsoft::QEmbedLayerNormalization", [](const Operation& op) {
    return embedded(op,
                    [&](size_t at, Value x) {
                      return dequantized(op, x, op.single(at + 6), op.single(at + 11));
                    },
                    {});
  });
  operators.define("com.microsoft::BiasAdd", [](const Operation& op) {
    return convert(added(op, added(op, floating(op[0]), op[1]), op[2]), op[0].dtype());
  });
  operators.define("com.microsoft::FusedConv", fused_conv);
  operators.define("com.microsoft::FusedGemm", fused_gemm);
}

}  // namespace afterglow::onnx
