#include "quantize/quantizers.h"

#include <limits>

#include "graph/row_scales.h"

namespace afterglow::quantize {

using namespace graph;

namespace {

Value to_levels(Value x, int64_t lowest, int64_t highest, DType dtype) {
  return convert(map(Fn::Round, {clamp(x, lowest, highest)}), dtype);
}

/// `x * factor + offset` for a positive factor. The offset may be null.
Value affine(Value x, Value factor, Value offset) {
  const auto plain = [&](Value y, Value scale) { return offset ? y * scale + offset : y * scale; };
  const bool has_constant = x.is(Op::Map) && x->operands.size() == 2 &&
                            x.operand(0).shape() == x.shape() &&
                            x.operand(1)->known != Known::WhenCalled;
  if (!has_constant) return plain(x, factor);
  const auto [inner, constant] = std::pair(x.operand(0), x.operand(1));
  if (x.is(Fn::Mul)) return plain(inner, constant * factor);
  if (inner->uses > 1) return plain(x, factor);
  if (x.is(Fn::Add)) return affine(inner, factor, plain(constant, factor));
  if (!x.is(Fn::Min) && !x.is(Fn::Max)) return plain(x, factor);
  return map(x->attributes.fn, {affine(inner, factor, offset), plain(constant, factor)});
}

bool is_relu(Value x) {
  const std::optional<Scalar> bound = x.is(Fn::Max) ? as_scalar(x.operand(1)) : std::nullopt;
  return bound && bound->to_double() == 0 && x.operand(0).shape() == x.shape();
}

/// Such as ReLU6.
bool is_capped_relu(Value x) {
  const std::optional<Scalar> cap = x.is(Fn::Min) ? as_scalar(x.operand(1)) : std::nullopt;
  return cap && cap->to_double() >= 0 && is_relu(x.operand(0)) && x.operand(0).shape() == x.shape();
}

Value encode(Value x, const FixedRange& range, bool absorbs) {
  absorbs = absorbs && !x->operands.empty();
  const bool absorbs_more = absorbs && x.operand(0)->uses == 1;
  if (absorbs_more && x.is(Op::MaxPool))
    return with_operands(x, {encode(x.operand(0), range, true)});
  const Value factor = 1 / scales_of(x.graph(), range);
  const Value offset = range.zero_point == 0 ? Value() : scalar_like(x, range.zero_point);
  if (absorbs_more && is_relu(x))
    return to_levels(affine(x.operand(0), factor, offset), range.zero_point, 255, DType::U8);
  if (absorbs_more && is_capped_relu(x)) {
    const Value cap = x.operand(1) * factor + range.zero_point;
    return to_levels(minimum(affine(x.operand(0).operand(0), factor, offset), cap),
                     range.zero_point, 255, DType::U8);
  }
  if (absorbs) return to_levels(affine(x, factor, offset), 0, 255, DType::U8);
  return to_levels(offset ? x * factor + offset : x * factor, 0, 255, DType::U8);
}

/// Scales are stored so, and the levels are chosen for them as they are stored.
Value as_bfloat16(Value x) { return convert(convert(x, DType::BF16), DType::F32); }

/// A matmul's is a plain matrix, so that it gives the same nodes for inputs of any rank.
Value product_weight(Value product) {
  const Value weight = product.operand(1);
  return product.is(Op::Conv) ? weight : reshape(weight, {weight.size(-2), weight.size(-1)});
}

Ints summed_axes_of(Value weight) {
  return weight.rank() == 2 ? Ints{0} : axis_range(1, weight.rank());
}

Levels for_product(Levels weight, Value product) {
  for (Value* part : {&weight.levels, &weight.scale})
    *part = with_rank(*part, product.operand(1).rank());
  return weight;
}

Value with_input_scales(Value weight, Value steps) {
  if (weight.rank() == 2) return weight * reshape(steps, {weight.size(0), 1});
  const Expr& inputs = weight.size(1);
  const Expr groups = numel(steps.shape()) / inputs;
  const Value grouped = reshape(
      weight, {groups, weight.size(0) / groups, inputs, numel(trimmed(weight.shape(), 2, 0))});
  return reshape(grouped * reshape(steps, {groups, 1, inputs, 1}), weight.shape());
}

/// The largest size for each output channel.
Value largest(Value weight) { return reduce(Op::ReduceMax, abs(weight), summed_axes_of(weight)); }

/// With `reach` at the level `most` at most.
Levels symmetric(Value weight, Value reach, int64_t most = INT8_MAX) {
  constexpr double kBeyondRounding = 1 + 0x1p-8;
  const Value step =
      as_bfloat16(maximum(reach * (kBeyondRounding / static_cast<double>(most)), kLeastStep));
  return {.levels = to_levels(weight / step, -most, most, most > INT8_MAX ? DType::I16 : DType::I8),
          .scale = step};
}

Levels symmetric(Value weight) { return symmetric(weight, largest(weight)); }

Levels symmetric_in_pairs(Value weight) {
  const int64_t axis = summed_axes_of(weight).front();
  const Expr pairs = weight.size(axis) / 2;
  Value reach = largest(weight);
  if (pairs != 0) {
    const Value sums = slice(weight, axis, 0, pairs, 2) + slice(weight, axis, 1, pairs, 2);
    reach = maximum(reach, largest(sums));
  }
  Levels result = symmetric(weight, reach);
  result.pair_limit = kExactPairLimit;  // 127, and a half for each rounding
  return result;
}

/// A matrix as `weights * spread + centre`, where those two are rows with a number for each input.
struct EvenWeights {
  explicit EvenWeights(Value matrix) {
    constexpr double kLeastSpread = 0x1p-10;  // of the largest
    const Value means = as_bfloat16(mean(matrix, {1}));
    const Value centred = matrix - means;
    const Value deviation = sqrt(mean(centred * centred, {1}));
    const Value widest = maximum(reduce(Op::ReduceMax, deviation, {0}), kLeastStep);
    const Value shares = as_bfloat16(maximum(deviation / widest, kLeastSpread));
    weights = centred / shares;
    spread = swap_axes(shares, 0, 1);
    centre = swap_axes(means, 0, 1);
  }

  Value weights;
  Value spread;
  Value centre;
};

Value part_of(Value scales, RowScale part) {
  return slice(scales, scales.rank() - 1, int64_t{part}, 1);
}

/// The factors come last, since `x * factors` would be stored if two kernels read it.
Levels levels_of_rows(Value x, Value factors, Value scales) {
  const Value zero = part_of(scales, kRowZero);
  const Value levels = map(Fn::Round, {x * part_of(scales, kRowInverse) * factors}) + zero;
  return {to_levels(levels, 0, 255, DType::U8), convert(zero, DType::I32),
          part_of(scales, kRowStep)};
}

/// Of a matrix[input, output], as [index..., input].
Value columns_at(const Levels& matrix, Value index) {
  const auto picked = [&](Value x) { return gather(swap_axes(x, 0, 1), {index}); };
  return convert(picked(matrix.levels), DType::F32) * picked(matrix.scale);
}

}  // namespace

Value vector_of(Graph& graph, const std::vector<double>& numbers) {
  return graph.add_constant(Array::from(DType::F32, {std::ssize(numbers)}, numbers));
}

Value scales_of(Graph& graph, const FixedRange& range) {
  std::vector<double> scales = range.factors;
  for (double& scale : scales) scale *= range.step;
  return vector_of(graph, scales);
}

Levels quantize_activation(Value x, const FixedRange& range, bool absorbs) {
  return {encode(x, range, absorbs),
          range.zero_point == 0 ? Value() : scalar(x.graph(), DType::I32, range.zero_point)};
}

Levels quantize_rows(Value x, Value factors) {
  return levels_of_rows(x, factors, x.graph().add(Op::RowScales, {x * factors}));
}

Levels quantize_weight(Value product) {
  return for_product(symmetric(product_weight(product)), product);
}

Levels quantize_weight_in_pairs(Value product, Value input_scales) {
  const Value weight = product_weight(product);
  return for_product(
      symmetric_in_pairs(input_scales ? with_input_scales(weight, input_scales) : weight), product);
}

Levels quantize_depthwise_weight(Value product, Value input_scales) {
  const int64_t taps = numel(to_shape(product->attributes.window)).value();
  const Value weight = with_input_scales(product.operand(1), input_scales);
  const int64_t exact = (int64_t{1} << std::numeric_limits<float>::digits) / UINT8_MAX / taps;
  return symmetric(weight, largest(weight),
                   taps <= kMostTermsInFloat ? std::min<int64_t>(exact, INT16_MAX) : INT8_MAX);
}

Value bias_correction(Value product, Value input_scales, const Levels& weight, Value means) {
  const Value lost = with_input_scales(product.operand(1), input_scales) -
                     weight.centred(DType::F32) * weight.scale;
  return by_column(product,
                   sum(with_input_scales(lost, means / input_scales), summed_axes(product)));
}

Levels scaled(Levels weight, double factor) {
  weight.scale = maximum(weight.scale * factor, kLeastStep);  // denormal numbers are slow
  return weight;
}

Value with_even_weights(Value product, const std::function<Value(Value)>& lower) {
  const Value x = product.operand(0);
  const EvenWeights even(product_weight(product));
  return lower(matmul(x * even.spread, even.weights)) + sum(x * even.centre, {x.rank() - 1});
}

Value with_int8_rows(Value product) {
  const Value x = product.operand(0);
  const EvenWeights even(product_weight(product));
  const Value scales = x.graph().add(Op::RowScales, {x * even.spread, x * even.centre});
  const Levels weight = for_product(symmetric_in_pairs(even.weights), product);
  return multiply(product, levels_of_rows(x, even.spread, scales), weight) +
         part_of(scales, kRowSum);
}

Value with_int8_table(Value lookup) {
  return columns_at(symmetric(swap_axes(lookup.operand(0), 0, 1)), lookup.operand(1));
}

Value with_table_of_head(Value lookup, bool in_pairs) {
  const EvenWeights even(swap_axes(lookup.operand(0), 0, 1));
  const Levels matrix = in_pairs ? symmetric_in_pairs(even.weights) : symmetric(even.weights);
  const auto row = [](Value x) { return remove_axes(x, {0}); };
  return columns_at(matrix, lookup.operand(1)) * row(even.spread) + row(even.centre);
}

int64_t int4_group(int64_t depth, int64_t group_size) {
  const int64_t most = std::min(group_size, depth);
  for (int64_t group = most / 2 * 2; group * 4 >= most; group -= 2) {
    if (depth % group == 0) return group;
  }
  return 0;
}

Value with_int4_weights(Value product, int64_t group_size) {
  const Value x = product.operand(0);
  const int64_t depth = x.size(-1).value();
  const Expr& columns = product.size(-1);
  const int64_t group = int4_group(depth, group_size);

  const Value weight = reshape(product.operand(1), {depth / group, group, columns});
  const Value low = as_bfloat16(reduce(Op::ReduceMin, weight, {1}));
  const Value step =
      as_bfloat16(maximum((reduce(Op::ReduceMax, weight, {1}) - low) / 15, kLeastStep));
  const Value pairs =
      reshape(to_levels((weight - low) / step, 0, 15, DType::U8), {depth / 2, 2, columns});
  const Value bytes = slice(pairs, 1, 0, 1) | map(Fn::Shl, {slice(pairs, 1, 1, 1), 4});
  const Value rows = reshape(x, {numel(trimmed(x.shape(), 0, 1)), depth});
  return reshape(
      product.graph().add(Op::Int4MatMul, {rows, remove_axes(bytes, {1}),
                                           convert(concat({step, low}, 1), DType::BF16)}),
      product.shape());
}

}  // namespace afterglow::quantize
