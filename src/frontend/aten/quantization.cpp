#include "frontend/aten/quantization.h"

namespace afterglow::aten {

Quantized::Quantized(const Argument& argument) : levels(argument.value()) {
  const Quantization* known = argument.tensor().quantization();
  if (known == nullptr) fail("expected a quantized tensor");
  require<UnsupportedError>(known->scales.size() == 1,
                            "only a weight may be quantized per channel");
  scale = known->scales[0];
  zero_point = known->zero_points[0];
}

Value Quantized::dequantized_fused() const {
  const Value x = convert(levels, DType::F32);
  const auto step = static_cast<float>(scale);
  return fused_multiply_add(x, scalar_like(x, step),
                            scalar_like(x, step * -static_cast<float>(zero_point)));
}

Tensor Quantizer::from_levels(Value levels, bool relu) const {
  require(scale > 0, "the scale must be positive, not {}", scale);
  const auto [lowest, highest] =
      std::pair(Scalar::lowest(dtype).to_int(), Scalar::highest(dtype).to_int());
  require(lowest <= zero_point && zero_point <= highest, "zero point {} is out of range",
          zero_point);
  levels = map(Fn::Round, {clamp(levels, relu ? zero_point : lowest, highest)});
  return Quantized(convert(levels, dtype), scale, zero_point).tensor();
}

Tensor Quantizer::from_steps(Value steps, bool relu) const {
  const DType exact = dtype == DType::I32 ? DType::F64 : steps.dtype();
  return from_levels(convert(map(Fn::Round, {steps}), exact) + zero_point, relu);
}

Tensor Quantizer::from_reals(Value reals, bool relu) const {
  return from_steps(reals * (1 / static_cast<float>(scale)), relu);
}

// The product of two floats is exact in a double.
Value fused_multiply_add(Value a, Value b, Value c) {
  return convert(convert(a, DType::F64) * convert(b, DType::F64) + convert(c, DType::F64),
                 DType::F32);
}

}  // namespace afterglow::aten
