// The operators of graphs that quantize and dequantize plain tensors: PT2E's and torchao's.
#include "frontend/aten/dims.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

/// A tensor in a shape against which its scales and zero points broadcast.
struct Affine {
  Value x;
  Value scale;  // as it was given
  Value zero;   // may be null
};

Value as_tensor(const Call& c, const Argument& argument, DType of_number) {
  if (!argument || argument.is<Tensor>()) return argument ? argument.value() : Value();
  return scalar(c.graph(), of_number, argument.scalar());
}

Affine in_shape(Value x, const Shape& shape, Value scale, Value zero) {
  const auto shaped = [&](Value y) {
    return y ? reshape(y, numel(y.shape()) == 1 ? Shape() : shape) : y;
  };
  return {x, shaped(scale), zero && numel(zero.shape()) == 0 ? Value() : shaped(zero)};
}

Affine per_tensor(const Call& c) {
  const auto read = [&](const char* name, DType dtype) {
    const Value y = as_tensor(c, c[name], dtype);
    // PyTorch takes their items, so they are numbers.
    return convert(reshape(y, {}), dtype);
  };
  return {c.self(), read("scale", DType::F64), read("zero_point", DType::I32)};
}

Affine per_channel(const Call& c) {
  const Value x = c.self();
  const int64_t axis = wrap_dim(c["axis"], x);
  return in_shape(x, replaced(Shape(x.rank(), 1), axis, x.size(axis)), c["scales"].value(),
                  as_tensor(c, c["zero_points"], DType::I32));
}

Affine per_block(const Call& c) {
  const Shape block = c["block_size"].sizes();
  require(std::ssize(block) == c.self().rank(), "the block must have a size for each dimension");
  Shape split;
  Shape blocks;
  for (int64_t axis = 0; axis < c.self().rank(); ++axis) {
    const Expr count = c.self().size(axis) / block[axis];
    for (const auto& [size, varies] : {std::pair(count, true), {block[axis], false}}) {
      if (size == 1) continue;
      split.push_back(size);
      blocks.push_back(varies ? size : 1);
    }
  }
  return in_shape(reshape(c.self(), split), blocks, c["scale"].value(),
                  as_tensor(c, c["zero_point"], DType::I32));
}

using Layout = Affine (*)(const Call&);

Definition quantize(Layout layout, const char* dtype_name) {
  return [=](const Call& c) {
    const Affine a = layout(c);
    const DType dtype = c[dtype_name].dtype();
    require<UnsupportedError>(is_byte(dtype) && compute_type(a.x.dtype()) == DType::F32,
                              "only float32 is quantized, to 8 bits");
    // A tensor of scales promotes the arithmetic to its dtype, and a number does not.
    const DType exact = layout == per_tensor ? DType::F32 : a.scale.dtype();
    const Scalar lowest = c["quant_min"] ? c["quant_min"].scalar() : Scalar::lowest(dtype);
    const Scalar highest = c["quant_max"] ? c["quant_max"].scalar() : Scalar::highest(dtype);
    Value levels = map(Fn::Round, {convert(a.x, exact) * convert(1 / a.scale, exact)});
    if (a.zero) levels = levels + convert(a.zero, exact);
    return reshape(convert(map(Fn::Round, {clamp(levels, lowest, highest)}), dtype),
                   c.self().shape());
  };
}

Definition dequantize(Layout layout, const char* dtype_name) {
  return [=](const Call& c) {
    c.ignore({"quant_min", "quant_max", "dtype", "input_dtype"});
    const Affine a = layout(c);
    const DType dtype = c[dtype_name].dtype_or(DType::F32);
    require<UnsupportedError>(is_integer(a.x.dtype()) && size_of(a.x.dtype()) <= 4 &&
                                  dtype == DType::F32 && (!a.zero || is_integer(a.zero.dtype())),
                              "only integers are dequantized, to float32");
    const Value wide = convert(a.x, DType::I32);
    const Value centred = a.zero ? wide - convert(a.zero, DType::I32) : wide;
    return reshape(convert(centred, dtype) * convert(a.scale, dtype), c.self().shape());
  };
}

/// Dynamic quantization: the scale and the zero point for one tensor's range, which includes 0.
Definition choose_parameters(bool is_symmetric) {
  return [=](const Call& c) {
    const Value x = c.self();
    require_sizes(c.graph(), at_least(numel(x.shape()), 1), "the input is empty");
    const DType dtype = c["dtype"].dtype();
    require<UnsupportedError>(is_byte(dtype) && x.dtype() == DType::F32,
                              "only float32 is quantized, to 8 bits");
    const int64_t lowest = c["quant_min"].integer();
    const int64_t highest = c["quant_max"].integer();
    require(Scalar::lowest(dtype).to_int() <= lowest && lowest < highest &&
                highest <= Scalar::highest(dtype).to_int(),
            "{} to {} is no range of {}", lowest, highest, long_name(dtype));
    // By rows first, which threads can share whatever views the input has come through.
    const auto extreme = [&](Op op) {
      const Value rows = reduce(op, at_least_1d(x), {std::max<int64_t>(x.rank() - 1, 0)});
      return reshape(reduce(op, rows, axis_range(0, rows.rank())), {1});
    };
    const Value low = minimum(extreme(Op::ReduceMin), 0);
    const Value high = maximum(extreme(Op::ReduceMax), 0);
    const Value range = is_symmetric ? 2 * maximum(-low, high) : high - low;
    const Value scale = maximum(range / (highest - lowest), c["eps"].number());
    const Value zero = is_symmetric
                           ? full(c.graph(), scale.type(), dtype == DType::U8 ? 128 : 0)
                           : clamp(lowest - map(Fn::Round, {low / scale}), lowest, highest);
    // By way of the levels' dtype, which shows that sums of integers cannot overflow.
    return Argument::List{convert(scale, DType::F64), convert(convert(zero, dtype), DType::I64)};
  };
}

}  // namespace

void define_dequantization(Library& library) {
  library.define("quantized_decomposed::quantize_per_tensor", quantize(per_tensor, "dtype"));
  library.define("quantized_decomposed::quantize_per_channel", quantize(per_channel, "dtype"));
  library.define("quantized_decomposed::choose_qparams", choose_parameters(false));
  library.define("quantized_decomposed::choose_qparams_symmetric", choose_parameters(true));
  library.define("torchao::quantize_affine", quantize(per_block, "output_dtype"));
  library.define("quantized_decomposed::dequantize_per_tensor",
                 dequantize(per_tensor, "out_dtype"));
  library.define("quantized_decomposed::dequantize_per_channel",
                 dequantize(per_channel, "out_dtype"));
  library.define("torchao::dequantize_affine", dequantize(per_block, "output_dtype"));
}

}  // namespace afterglow::aten
