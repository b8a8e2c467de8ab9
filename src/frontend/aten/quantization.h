// Between quantized tensors and real numbers. Each step is rounded to float32 where PyTorch's
// kernels round it, because a value at a tie would otherwise land on another level.
#pragma once

#include "frontend/aten/call.h"

namespace afterglow::aten {

/// A tensor that is quantized as a whole.
struct Quantized {
  Quantized(Value levels, double scale, int64_t zero_point)
      : levels(levels), scale(scale), zero_point(zero_point) {}
  /// Throws Error if the argument is not one.
  explicit Quantized(const Argument& argument);

  /// The levels less the zero point, as i32.
  Value centred() const { return convert(levels, DType::I32) - zero_point; }
  Value dequantized() const { return convert(centred(), DType::F32) * scale; }
  /// The same as one fused multiply-add, which is how the vectorised kernels do it.
  Value dequantized_fused() const;

  Tensor tensor() const { return Tensor(levels).quantized({{scale}, {zero_point}}); }

  Value levels;
  double scale;
  int64_t zero_point;
};

/// The levels of a result.
struct Quantizer {
  DType dtype;
  double scale;
  int64_t zero_point;

  /// Rounds real-valued levels, and with `relu` keeps them from going below the zero point.
  Tensor from_levels(Value levels, bool relu = false) const;
  /// From a number of steps from the zero point, which are rounded before that is added.
  Tensor from_steps(Value steps, bool relu = false) const;
  Tensor from_reals(Value reals, bool relu = false) const;
};

/// `a * b + c` for float32, rounded once on every target.
Value fused_multiply_add(Value a, Value b, Value c);

}  // namespace afterglow::aten
