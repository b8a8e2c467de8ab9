// Operators on quantized tensors, apart from those with weights.
#include <array>

#include "frontend/aten/dims.h"
#include "frontend/aten/promotion.h"
#include "frontend/aten/quantization.h"

namespace afterglow::aten {
namespace {

/// The result's scale and zero point, which operators name in two ways.
Quantizer output_quantizer(const Call& c, DType dtype) {
  const std::string prefix = c.has("output_scale") ? "output_" : "";
  return {dtype, c[prefix + "scale"].number(), c[prefix + "zero_point"].integer()};
}

Quantizer quantizer_of(const Quantized& x) { return {x.levels.dtype(), x.scale, x.zero_point}; }

Tensor quantize_per_tensor(const Call& c) {
  constexpr int64_t kFirstQuantizedType = 12;
  constexpr std::array kStored{DType::I8, DType::U8, DType::I32};  // qint8, quint8, qint32
  const int64_t which = c["dtype"].integer() - kFirstQuantizedType;
  require<UnsupportedError>(0 <= which && which < std::ssize(kStored),
                            "that quantized dtype is not supported");
  require(c.self().dtype() == DType::F32, "only float32 can be quantized");
  return output_quantizer(c, kStored.at(which)).from_reals(c.self());
}

Tensor rescaled(const Quantized& x, double factor) {
  const DType dtype = x.levels.dtype();
  if (factor == 0) return Quantized(full(x.levels.graph(), x.levels.type(), 0), 1, 0).tensor();
  if (factor > 0) return Quantized(x.levels, x.scale * factor, x.zero_point).tensor();
  const int64_t ends = Scalar::lowest(dtype).to_int() + Scalar::highest(dtype).to_int();
  return Quantized(ends - x.levels, x.scale * -factor, ends - x.zero_point).tensor();
}

Definition quantized_add(bool relu) {
  return [relu](const Call& c) {
    require<UnsupportedError>(c[1].is<Tensor>(), "adding a number is not implemented");
    const auto [a, b] = std::pair(Quantized(c[0]), Quantized(c[1]));
    return output_quantizer(c, a.levels.dtype())
        .from_reals(a.dequantized_fused() + b.dequantized_fused(), relu);
  };
}

Definition quantized_multiply(bool relu) {
  return [relu](const Call& c) {
    if (!c[0].is<Tensor>() || !c[1].is<Tensor>()) {
      require<UnsupportedError>(!relu, "multiplying by a number is not implemented with ReLU");
      const int tensor = c[0].is<Tensor>() ? 0 : 1;
      return rescaled(Quantized(c[tensor]), c[1 - tensor].number());
    }
    const auto [a, b] = std::pair(Quantized(c[0]), Quantized(c[1]));
    const Quantizer quantizer = output_quantizer(c, a.levels.dtype());
    const float factor = static_cast<float>(a.scale) * static_cast<float>(b.scale) *
                         (1 / static_cast<float>(quantizer.scale));
    return quantizer.from_steps(convert(a.centred() * b.centred(), DType::F32) * factor, relu);
  };
}

Definition quantized_cat(bool relu) {
  return [relu](const Call& c) {
    require(!c[0].list().empty(), "expected a non-empty list of tensors");
    Quantizer quantizer = quantizer_of(Quantized(c[0].list()[0]));
    if (c["scale"]) quantizer.scale = c["scale"].number();
    if (c["zero_point"]) quantizer.zero_point = c["zero_point"].integer();
    Argument::List parts;
    for (const Argument& part : c[0].list()) parts.emplace_back(Quantized(part).dequantized());
    return quantizer.from_reals(c.run("aten::cat", {{"tensors", parts}, {"dim", c["dim"]}}).value(),
                                relu);
  };
}

Definition batch_norm(bool relu) {
  return [relu](const Call& c) {
    const Quantized x(c[0]);
    const Quantizer quantizer = output_quantizer(c, x.levels.dtype());
    require(x.levels.rank() >= 2, "expected at least 2 dimensions");
    const Shape shape = replaced(Shape(x.levels.rank(), 1), 1, x.levels.size(1));
    const auto parameter = [&](const char* name) {
      return reshape(convert(c[name].value(), DType::F32), shape);
    };
    const Value gain = parameter("weight") * (1 / sqrt(parameter("var") + c["eps"].number()));
    const Value slope = gain * (static_cast<float>(x.scale) / static_cast<float>(quantizer.scale));
    const Value offset = (parameter("bias") - gain * parameter("mean")) / quantizer.scale;
    return quantizer.from_steps(fused_multiply_add(slope, convert(x.centred(), DType::F32), offset),
                                relu);
  };
}

Tensor quantized_layer_norm(const Call& c) {
  const Quantized x(c[0]);
  const Argument reals = c.run("aten::layer_norm", {{"input", x.dequantized()},
                                                    {"normalized_shape", c["normalized_shape"]},
                                                    {"weight", c["weight"]},
                                                    {"bias", c["bias"]},
                                                    {"eps", c["eps"]}});
  return output_quantizer(c, x.levels.dtype()).from_reals(reals.value());
}

Tensor leaky_relu(const Call& c) {
  const Quantized x(c[0]);
  require<UnsupportedError>(!c["inplace"].flag(), "the in-place form is not implemented");
  const Quantizer quantizer =
      c.has("output_scale") ? output_quantizer(c, x.levels.dtype()) : quantizer_of(x);
  const Value reals = x.dequantized_fused();
  return quantizer.from_reals(select(reals > 0, reals, reals * c["negative_slope"].number()));
}

/// Whether PyTorch would hold `x` channels-last, as it does what a quantized convolution returns.
bool is_channels_last(Value x) {
  if (x.rank() != 4) return false;
  if (x.size(1) == 1) return true;
  while (x.is(Op::Map) || x.is(Op::Convert) || x.is(Op::Concat)) x = x.operand(0);
  return x.is(Op::Transpose) && x->attributes.axes == Ints{0, 3, 1, 2};
}

/// Pools the centred levels with the float operator of that name.
Definition quantized_average(std::string name) {
  return [name = std::move(name)](const Call& c) {
    const Quantized x(c[0]);
    const Value mean = c.run_on(name, convert(x.centred(), DType::F32)).value();
    // Means often lie halfway between two levels, and PyTorch's kernels round those two ways.
    const bool adds_zero_point_first = !name.ends_with("3d") && !is_channels_last(x.levels);
    return adds_zero_point_first ? quantizer_of(x).from_levels(mean + x.zero_point)
                                 : quantizer_of(x).from_steps(mean);
  };
}

/// For operators that move or choose elements, which work on levels as they do on reals.
Definition on_levels(std::string name) {
  return [name = std::move(name)](const Call& c) -> Argument {
    const Quantized x(c[0]);
    const auto tagged = [&](const Argument& levels) {
      return levels.tensor().quantized({{x.scale}, {x.zero_point}});
    };
    const Argument result = c.run_on(name, c[0]);
    if (result.is<Tensor>()) return tagged(result);
    Argument::List parts;
    for (const Argument& part : result.list()) parts.emplace_back(tagged(part));
    return parts;
  };
}

}  // namespace

void define_quantized(Library& library) {
  library.define("quantize_per_tensor", quantize_per_tensor);
  library.define_quantized("dequantize",
                           [](const Call& c) { return Quantized(c[0]).dequantized(); });
  library.define_quantized("int_repr", [](const Call& c) { return c.self(); });

  for (const bool relu : {false, true}) {
    const std::string_view suffix = relu ? "_relu" : "";
    library.define_quantized(fmt::format("quantized::add{}", suffix), quantized_add(relu));
    library.define_quantized(fmt::format("quantized::mul{0} quantized::mul_scalar{0}", suffix),
                             quantized_multiply(relu));
    library.define_quantized(fmt::format("quantized::cat{}", suffix), quantized_cat(relu));
    library.define_quantized(
        fmt::format("quantized::batch_norm2d{0} quantized::batch_norm3d{0}", suffix),
        batch_norm(relu));
  }
  library.define_quantized("cat", quantized_cat(false));
  library.define_quantized("quantized::layer_norm", quantized_layer_norm);
  library.define_quantized("leaky_relu quantized::leaky_relu", leaky_relu);
  library.define_quantized("relu", [](const Call& c) {
    const Quantized x(c[0]);
    return Quantized(maximum(x.levels, x.zero_point), x.scale, x.zero_point).tensor();
  });

  for (const std::string name :
       {"avg_pool1d", "avg_pool2d", "avg_pool3d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"}) {
    library.define_quantized(name, quantized_average("aten::" + name));
  }
  for (const std::string name : {"chunk",
                                 "clone",
                                 "contiguous",
                                 "detach",
                                 "dropout",
                                 "expand",
                                 "flatten",
                                 "max_pool1d",
                                 "max_pool2d",
                                 "max_pool3d",
                                 "narrow",
                                 "permute",
                                 "pixel_shuffle",
                                 "pixel_unshuffle",
                                 "reshape",
                                 "select",
                                 "slice",
                                 "split",
                                 "squeeze",
                                 "t",
                                 "transpose",
                                 "unsqueeze",
                                 "upsample_nearest2d",
                                 "upsample_nearest3d",
                                 "view"}) {
    library.define_quantized(name, on_levels("aten::" + name));
  }
}

}  // namespace afterglow::aten
