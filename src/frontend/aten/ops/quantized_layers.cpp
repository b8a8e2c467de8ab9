// Quantized linear layers and convolutions. The sums are exact, in int32.
//
// In place of PyTorch's packed parameters they take the arguments of the prepack operator, as a
// list: weight and bias, for a convolution stride, padding, dilation and groups, and last whether
// PyTorch would use oneDNN, which rounds differently from FBGEMM.
#include "frontend/aten/quantization.h"

namespace afterglow::aten {
namespace {

class Layer {
 public:
  explicit Layer(const Call& c) : packed_(c[1].list()), weight_(packed_.at(0).value()) {
    const Quantization* known = packed_[0].tensor().quantization();
    if (known == nullptr) fail("expected a quantized weight");
    const Ints channels{std::ssize(known->scales)};
    scales_ = c.graph().add_constant(Array::from(DType::F32, channels, known->scales));
    const Value zero_points =
        c.graph().add_constant(Array::from(DType::I32, channels, known->zero_points));
    weight_ = convert(weight_, DType::I32) -
              reshape(zero_points, replaced(Shape(weight_.rank(), 1), 0, channels[0]));
  }

  const Argument& operator[](size_t position) const { return packed_.at(position); }
  Value weight() const { return weight_; }
  Value scales() const { return scales_; }

  /// For sums with their channels last.
  Tensor requantized(const Call& c, Value sums, const Quantized& x, bool relu) const {
    const Quantizer quantizer{x.levels.dtype(), c[2].number(), c[3].integer()};
    const Value unit = scales_ * x.scale;
    Value total = convert(sums, DType::F32);
    if (packed_.back().flag()) {
      total = packed_.at(1) ? total * unit + packed_[1].value() : total * unit;
      return quantizer.from_levels(
          total * (1 / static_cast<float>(quantizer.scale)) + quantizer.zero_point, relu);
    }
    if (packed_.at(1)) total = total + packed_[1].value() / unit;
    return quantizer.from_steps(total * (unit / quantizer.scale), relu);
  }

 private:
  Argument::List packed_;
  Value weight_;
  Value scales_;
};

Value quantized_product(const Call& c, Value centred, const Layer& layer) {
  return c.run("aten::linear", {{"input", centred}, {"weight", layer.weight()}}).value();
}

Definition quantized_linear(bool relu) {
  return [relu](const Call& c) {
    const Quantized x(c[0]);
    const Layer layer(c);
    return layer.requantized(c, quantized_product(c, x.centred(), layer), x, relu);
  };
}

Definition quantized_convolution(bool relu) {
  return [relu](const Call& c) {
    require<UnsupportedError>(!c.has("stride"),
                              "the overload with its own stride is not implemented");
    const Quantized x(c[0]);
    const Layer layer(c);
    require(x.levels.rank() == layer.weight().rank(), "the input must have {} dimensions",
            layer.weight().rank());
    const Value sums = c.run("aten::conv2d", {{"input", x.centred()},
                                              {"weight", layer.weight()},
                                              {"stride", layer[2]},
                                              {"padding", layer[3]},
                                              {"dilation", layer[4]},
                                              {"groups", layer[5]}})
                           .value();
    const int64_t last = sums.rank() - 1;
    Quantized y(layer.requantized(c, move_axis(sums, 1, last), x, relu));
    y.levels = move_axis(y.levels, last, 1);
    return y.tensor();
  };
}

/// Quantizes the input by its own range, as PyTorch's ChooseQuantizationParams does.
Value linear_dynamic(const Call& c) {
  constexpr double kSmallestScale = 6.1e-5F;
  const Value x = c.self();
  require(x.dtype() == DType::F32, "the input must be float32");
  const double top = c["reduce_range"].flag() ? 127 : 255;
  const auto end = [&](Op op, Fn with_zero) {
    return convert(map(with_zero, {reshape(reduce(op, x, axis_range(0, x.rank())), {}), 0}),
                   DType::F64);
  };
  const auto [low, high] = std::pair(end(Op::ReduceMin, Fn::Min), end(Op::ReduceMax, Fn::Max));
  const Value natural = (high - low) / top;
  const Value usable =
      select(abs(1 / convert(natural, DType::F32)) < Scalar::highest(DType::F32), natural, 0.1);
  const Value from_low = -low / usable;
  const Value from_high = top - high / usable;
  const Value zero = select(-abs(low / usable) < top - abs(high / usable), from_low, from_high);
  const Value zero_point = convert(map(Fn::Round, {clamp(zero, 0, top)}), DType::F32);
  const Value scale = convert(maximum(usable, kSmallestScale), DType::F32);

  const Value levels = convert(
      map(Fn::Round, {clamp(fused_multiply_add(x, 1 / scale, zero_point), 0, 255)}), DType::U8);
  const Value centred = convert(levels, DType::I32) - convert(zero_point, DType::I32);
  const Layer layer(c);
  const Value y =
      convert(quantized_product(c, centred, layer), DType::F32) * scale * layer.scales();
  return layer[1] ? y + layer[1].value() : y;
}

}  // namespace

void define_quantized_layers(Library& library) {
  library.define_quantized("quantized::linear", quantized_linear(false));
  library.define_quantized("quantized::linear_relu", quantized_linear(true));
  library.define_quantized("quantized::conv2d quantized::conv3d", quantized_convolution(false));
  library.define_quantized("quantized::conv2d_relu quantized::conv3d_relu",
                           quantized_convolution(true));
  library.define_quantized("quantized::linear_dynamic", linear_dynamic);
}

}  // namespace afterglow::aten
