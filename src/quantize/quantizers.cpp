#include "quantize/quantizers.h"

#include <limits>

namespace afterglow::quantize {

using namespace graph;

namespace {

/// Keeps a step of nothing but zeros from dividing by zero.
constexpr double kLeastStep = std::numeric_limits<float>::min();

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

Value with_input_scales(Value product, Value steps) {
  const Value weight = product.operand(1);
  if (product.is(Op::MatMul)) return weight * insert_axis(steps, 1);
  const Expr& inputs = weight.size(1);
  const Expr groups = steps.size(0) / inputs;
  const Value grouped = reshape(
      weight, {groups, weight.size(0) / groups, inputs, numel(trimmed(weight.shape(), 2, 0))});
  return reshape(grouped * reshape(steps, {groups, 1, inputs, 1}), weight.shape());
}

/// The largest size for each of the product's output channels.
Value largest(Value product, Value weight) {
  return reduce(Op::ReduceMax, abs(weight), summed_axes(product));
}

/// With `reach` at level 127.
Levels symmetric(Value weight, Value reach) {
  const Value step = maximum(reach / 127, kLeastStep);
  return {.levels = to_levels(weight / step, -127, 127, DType::I8), .scale = step};
}

}  // namespace

Value scales_of(Graph& graph, const FixedRange& range) {
  return graph.add_constant(Array::from(DType::F32, {std::ssize(range.scales)}, range.scales));
}

Levels quantize_activation(Value x, const FixedRange& range, bool absorbs) {
  return {encode(x, range, absorbs),
          range.zero_point == 0 ? Value() : scalar(x.graph(), DType::I32, range.zero_point)};
}

Levels quantize_rows(Value x) {
  const Ints row{x.rank() - 1};
  const Value low = minimum(reduce(Op::ReduceMin, x, row), 0);
  const Value step = maximum((maximum(reduce(Op::ReduceMax, x, row), 0) - low) / 255, kLeastStep);
  const Value zero = convert(map(Fn::Round, {-low / step}), DType::I32);
  return {to_levels(x / step + convert(zero, DType::F32), 0, 255, DType::U8), zero, step};
}

Levels quantize_weight(Value product) {
  const Value weight = product.operand(1);
  return symmetric(weight, largest(product, weight));
}

Levels quantize_weight_in_pairs(Value product, Value input_scales) {
  const Value weight = input_scales ? with_input_scales(product, input_scales) : product.operand(1);
  const int64_t axis = summed_axes(product).front();
  const Expr pairs = weight.size(axis) / 2;
  Value reach = largest(product, weight);
  if (pairs != 0) {
    const Value sums = slice(weight, axis, 0, pairs, 2) + slice(weight, axis, 1, pairs, 2);
    reach = maximum(reach, largest(product, sums));
  }
  Levels result = symmetric(weight, reach);
  result.pair_limit = kExactPairLimit;  // 127, and a half for each rounding
  return result;
}

Value with_even_weights(Value product, const std::function<Value(Value)>& lower) {
  constexpr double kLeastSpread = 0x1p-10;  // of the largest
  const int64_t last = product.rank() - 1;
  const Value x = product.operand(0);
  const Value centre = mean(product.operand(1), {last});
  const Value centred = product.operand(1) - centre;
  const Value deviation = sqrt(mean(centred * centred, {last}));
  const Value widest = maximum(reduce(Op::ReduceMax, deviation, {last - 1}), kLeastStep);
  const Value spread = maximum(deviation / widest, kLeastSpread);
  return lower(matmul(x * swap_axes(spread, last - 1, last), centred / spread)) +
         sum(x * swap_axes(centre, last - 1, last), {last});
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

  // The levels are chosen for the scale and offset as they are stored.
  const auto stored = [](Value y) { return convert(convert(y, DType::BF16), DType::F32); };
  const Value weight = reshape(product.operand(1), {depth / group, group, columns});
  const Value low = stored(reduce(Op::ReduceMin, weight, {1}));
  const Value step = stored(maximum((reduce(Op::ReduceMax, weight, {1}) - low) / 15, kLeastStep));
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
