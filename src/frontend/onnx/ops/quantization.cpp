// The operators of models in 8 bits. Each quantized layer is its float twin between dequantizing
// and quantizing, and so takes the same way to the kernels as a model in QDQ form.
#include "frontend/onnx/ops/quantization.h"

#include <limits>

#include "frontend/onnx/element_types.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/products.h"

namespace afterglow::onnx {
namespace {

bool is_single(Value parameter) { return numel(parameter.shape()) == 1; }

/// A scale or a zero point, so that it broadcasts against `x`.
Value spread_over(const Operation& op, Value x, Value parameter, int64_t axis, int64_t block) {
  if (is_single(parameter)) return reshape(parameter, {});
  axis = wrap_axis(axis, x.rank());
  if (block == 0) return op.broadcaster().fitted(along(parameter, axis, x.rank()), x.shape());
  require(block > 0, "block_size is negative");
  parameter = op.broadcaster().with_shape(parameter,
                                          replaced(x.shape(), axis, ceil_div(x.size(axis), block)));
  return take(parameter, axis, iota(op.graph(), x.size(axis)) / block);
}

/// Unlike PyTorch, ONNX divides by the scale, which decides ties otherwise than a product.
Value quantized(Value steps, Value zero, DType dtype) {
  require<UnsupportedError>(is_integer(dtype) && size_of(dtype) <= 2,
                            "the type {} is not supported", long_name(dtype));
  Value levels = map(Fn::Round, {widened(steps)});
  if (zero) levels = levels + convert(zero, levels.dtype());
  return convert(clamp(levels, Scalar::lowest(dtype), Scalar::highest(dtype)), dtype);
}

/// By the scale at this position, and the zero point after it.
Value quantized_by(const Operation& op, Value x, size_t position, DType otherwise) {
  const Value zero = op.optional(position + 1) ? op.single(position + 1) : Value();
  return quantized(x / convert(op.single(position), DType::F32), zero,
                   zero ? zero.dtype() : otherwise);
}

/// The levels at this position, by the scale and the zero point after them.
Value dequantized_at(const Operation& op, size_t position, int64_t axis = 0) {
  return dequantized(op, op[position], op[position + 1], op.optional(position + 2), axis);
}

Value quantize_linear(const Operation& op) {
  op.ignore({"saturate"});  // it is for floats of 8 bits
  const auto parameter = [&, axis = op.integer("axis", 1),
                          block = op.integer("block_size", 0)](size_t position) {
    return op.optional(position) ? spread_over(op, op[0], op[position], axis, block) : Value();
  };
  const auto dtype = [&](const char* name, DType otherwise) {
    return op.integer(name, 0) == 0 ? otherwise : required_dtype(op.integer(name));
  };
  const DType precision = dtype("precision", op[1].dtype());
  const Value steps =
      floating(convert(op[0], precision)) / floating(convert(parameter(1), precision));
  return quantized(convert(steps, precision), parameter(2),
                   dtype("output_dtype", op.optional(2) ? op[2].dtype() : DType::U8));
}

Value dequantize_linear(const Operation& op) {
  const int64_t wanted = op.integer("output_dtype", 0);
  return convert(dequantized(op, op[0], op[1], op.optional(2), op.integer("axis", 1),
                             op.integer("block_size", 0)),
                 wanted == 0 ? op[1].dtype() : required_dtype(wanted));
}

/// The levels, the scale and the zero point.
std::array<Value, 3> quantized_over_range(const Operation& op, Value x) {
  constexpr double kLeast = std::numeric_limits<float>::min();
  if (numel(x.shape()) == 0)
    return {convert(x, DType::U8), scalar_like(x, 1), scalar(op.graph(), DType::U8, 0)};
  const std::vector<Value> chosen =
      op.call("quantized_decomposed::choose_qparams", {{"input", x},
                                                       {"quant_min", Expr(0)},
                                                       {"quant_max", Expr(255)},
                                                       {"eps", kLeast},
                                                       {"dtype", DType::U8}})
          .values();
  const Value step = reshape(convert(chosen[0], DType::F32), {});
  const Value scale = select(equal(step, kLeast), 1, step);  // as ONNX Runtime has it for zeros
  const Value zero = reshape(convert(chosen[1], DType::U8), {});
  return {quantized(x / scale, zero, DType::U8), scale, zero};
}

/// As i32. The zero point at this position may be one for each place along `axis`.
Value centred(const Operation& op, size_t position, size_t zero_position, int64_t axis) {
  const Value x = convert(op[position], DType::I32);
  const Value zero = op.optional(zero_position);
  if (!zero) return x;
  return x - convert(zero.rank() > 1 ? op.broadcaster().fitted(zero, x.shape())
                                     : spread_over(op, x, zero, axis, 0),
                     DType::I32);
}

/// Integers that have the product of two scales. The second may be one for each.
Value dequantized_bias(Value bias, Value first, Value second) {
  return convert(bias, DType::F32) * (convert(first, DType::F32) * convert(second, DType::F32));
}

Value qlinear_conv(const Operation& op) {
  std::vector<Item> inputs{dequantized_at(op, 0), dequantized_at(op, 3)};
  if (op.optional(8)) inputs.emplace_back(dequantized_bias(op[8], op.single(1), op[4]));
  return quantized_by(op, op.run_as("Conv", inputs)[0].tensor, 6, op[0].dtype());
}

Value qgemm(const Operation& op) {
  std::vector<Item> inputs{dequantized_at(op, 0), dequantized_at(op, 3, op.flag("transB") ? 0 : 1)};
  if (op.optional(6))
    inputs.emplace_back(dequantized_bias(op[6], op.single(1), op[4]) * op.number("alpha", 1));
  const Value y = op.run_as("Gemm", inputs)[0].tensor;
  return op.optional(7) ? quantized_by(op, y, 7, op[0].dtype()) : y;
}

/// ONNX Runtime's quantized form of a float operator with so many inputs.
Definition quantized_form(std::string type, size_t count) {
  return [type = std::move(type), count](const Operation& op) {
    require<UnsupportedError>(!op.flag("channels_last"), "channels_last is not supported");
    std::vector<Item> inputs;
    for (size_t i = 0; i < count; ++i) inputs.emplace_back(dequantized_at(op, 3 * i));
    return quantized_by(op, op.run_as(type, inputs)[0].tensor, 3 * count, op[0].dtype());
  };
}

Value qlinear_softmax(const Operation& op) {
  const int64_t axis = op.axis(op[0].rank(), -1);
  require<UnsupportedError>(op.integer("opset") >= 13 || axis == op[0].rank() - 1,
                            "a softmax over several axes is not supported");
  return quantized_form("Softmax", 1)(op)[0].tensor;
}

Value qlinear_concat(const Operation& op) {
  std::vector<Item> parts;
  for (size_t position = 2; position < op.input_count(); position += 3)
    parts.emplace_back(dequantized_at(op, position));
  return quantized_by(op, op.run_as("Concat", parts)[0].tensor, 0, op[2].dtype());
}

Value plus_bias(const Operation& op, Value y, size_t position) {
  return op.optional(position) ? y + op.broadcaster().fitted(widened(op[position]), y.shape()) : y;
}

}  // namespace

Value dequantized(const Operation& op, Value levels, Value scale, Value zero, int64_t axis,
                  int64_t block) {
  if (is_single(scale) && (!zero || is_single(zero))) {
    return reshape(op.apply("quantized_decomposed::dequantize_per_channel",
                            {{"input", with_rank(levels, std::max<int64_t>(levels.rank(), 1))},
                             {"scales", scale},
                             {"zero_points", or_none(zero)},
                             {"axis", Expr(0)}}),
                   levels.shape());
  }
  axis = wrap_axis(axis, levels.rank());
  if (block == 0) {
    levels =
        op.broadcaster().with_size(levels, axis, numel((is_single(scale) ? zero : scale).shape()));
    return op.apply("quantized_decomposed::dequantize_per_channel", {{"input", levels},
                                                                     {"scales", scale},
                                                                     {"zero_points", or_none(zero)},
                                                                     {"axis", Expr(axis)}});
  }
  require(block > 0, "block_size is negative");
  const Value whole =
      op.apply("torchao::dequantize_affine",
               {{"input", padded_to(levels, axis, block)},
                {"block_size", list_of(replaced(Ints(levels.rank(), 1), axis, block))},
                {"scale", scale},
                {"zero_point", or_none(zero)}});
  return op.broadcaster().with_shape(slice(whole, axis, 0, levels.size(axis)), levels.shape());
}

Value through_8_bits(const Operation& op, Value x) {
  const auto [levels, scale, zero] = quantized_over_range(op, x);
  return dequantized(op, levels, scale, zero);
}

void define_quantization(Operators& operators) {
  operators.define("QuantizeLinear com.microsoft::QuantizeLinear", quantize_linear);
  operators.add("DequantizeLinear com.microsoft::DequantizeLinear",
                {.definition = dequantize_linear, .takes_4_bits = true});
  operators.define("DynamicQuantizeLinear", [](const Operation& op) {
    const auto [levels, scale, zero] = quantized_over_range(op, op[0]);
    return Results{levels, scale, zero};
  });
  operators.define("MatMulInteger", [](const Operation& op) {
    return product(op, centred(op, 0, 2, -2), centred(op, 1, 3, -1));
  });
  operators.define("ConvInteger", [](const Operation& op) {
    return op.run_as("Conv", {centred(op, 0, 2, 1), centred(op, 1, 3, 0)});
  });
  operators.define("QLinearConv", qlinear_conv);
  operators.define("QLinearMatMul", [](const Operation& op) {
    return quantized_by(op, product(op, dequantized_at(op, 0, -2), dequantized_at(op, 3, -1)), 6,
                        op[0].dtype());
  });

  for (const auto& [type, count] : {std::pair("Add", 2),
                                    {"Mul", 2},
                                    {"Sigmoid", 1},
                                    {"LeakyRelu", 1},
                                    {"AveragePool", 1},
                                    {"GlobalAveragePool", 1}})
    operators.define(fmt::format("com.microsoft::QLinear{}", type), quantized_form(type, count));
  operators.define("com.microsoft::QLinearSoftmax", qlinear_softmax);
  operators.define("com.microsoft::QLinearConcat", qlinear_concat);
  operators.define("com.microsoft::QGemm", qgemm);
  operators.define("com.microsoft::DynamicQuantizeMatMul", [](const Operation& op) {
    return plus_bias(op, product(op, through_8_bits(op, op[0]), dequantized_at(op, 1, -1)), 4);
  });
  operators.define("com.microsoft::MatMulIntegerToFloat", [](const Operation& op) {
    const Value y = product(op, dequantized(op, op[0], op[2], op.optional(4), -2),
                            dequantized(op, op[1], op[3], op.optional(5), -1));
    return convert(plus_bias(op, y, 6), op[2].dtype());
  });
}

}  // namespace afterglow::onnx
