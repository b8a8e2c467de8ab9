#include "passes/quantization.h"

#include <limits>

namespace afterglow::passes {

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

Value encode(Value x, const Grid& grid, bool absorbs) {
  absorbs = absorbs && !x->operands.empty();
  const bool absorbs_more = absorbs && x.operand(0)->uses == 1;
  if (absorbs_more && x.is(Op::MaxPool))
    return with_operands(x, {encode(x.operand(0), grid, true)});
  const Value factor = 1 / steps_of(x.graph(), grid);
  const Value offset = grid.zero == 0 ? Value() : scalar_like(x, grid.zero);
  if (absorbs_more && is_relu(x))
    return to_levels(affine(x.operand(0), factor, offset), grid.zero, 255, DType::U8);
  if (absorbs) return to_levels(affine(x, factor, offset), 0, 255, DType::U8);
  return to_levels(offset ? x * factor + offset : x * factor, 0, 255, DType::U8);
}

}  // namespace

Value steps_of(Graph& graph, const Grid& grid) {
  return graph.add_constant(Array::from(DType::F32, {std::ssize(grid.steps)}, grid.steps));
}

Levels quantize_activation(Value x, const Grid& grid, bool absorbs) {
  return {encode(x, grid, absorbs),
          grid.zero == 0 ? Value() : scalar(x.graph(), DType::I32, grid.zero)};
}

Levels quantize_rows(Value x) {
  const Ints row{x.rank() - 1};
  const Value low = minimum(reduce(Op::ReduceMin, x, row), 0);
  const Value step = maximum((maximum(reduce(Op::ReduceMax, x, row), 0) - low) / 255, kLeastStep);
  const Value zero = convert(map(Fn::Round, {-low / step}), DType::I32);
  return {to_levels(x / step + convert(zero, DType::F32), 0, 255, DType::U8), zero, step};
}

Levels quantize_weight(Value product, Value input_steps) {
  Value weight = product.operand(1);
  if (input_steps && product.is(Op::MatMul)) {
    weight = weight * insert_axis(input_steps, 1);
  } else if (input_steps) {
    const Expr inputs = weight.size(1);
    const Expr groups = input_steps.size(0) / inputs;
    const Value grouped = reshape(
        weight, {groups, weight.size(0) / groups, inputs, numel(trimmed(weight.shape(), 2, 0))});
    weight = reshape(grouped * reshape(input_steps, {groups, 1, inputs, 1}), weight.shape());
  }
  const Value step =
      maximum(reduce(Op::ReduceMax, abs(weight), summed_axes(product)) / 127, kLeastStep);
  return {.levels = to_levels(weight / step, -127, 127, DType::I8), .scale = step};
}

Value with_even_weights(Value product, const std::function<Value(Value)>& lower) {
  constexpr double kLeastSpread = 0x1p-10;  // of the largest
  const int64_t last = product.rank() - 1;
  const Value x = product.operand(0);
  const Value centre = mean(product.operand(1), {last});
  const Value centred = product.operand(1) - centre;
  const Value deviation = sqrt(mean(centred * centred, {last}));
  const Value largest = maximum(reduce(Op::ReduceMax, deviation, {last - 1}), kLeastStep);
  const Value spread = maximum(deviation / largest, kLeastSpread);
  return lower(matmul(x * swap_axes(spread, last - 1, last), centred / spread)) +
         sum(x * swap_axes(centre, last - 1, last), {last});
}

int64_t nibble_group(int64_t depth, int64_t group_size) {
  const int64_t most = std::min(group_size, depth);
  for (int64_t group = most / 2 * 2; group * 4 >= most; group -= 2) {
    if (depth % group == 0) return group;
  }
  return 0;
}

Value with_nibbles(Value product, int64_t group_size) {
  const Value x = product.operand(0);
  const int64_t depth = x.size(-1).value();
  const Expr& columns = product.size(-1);
  const int64_t group = nibble_group(depth, group_size);

  // The levels are chosen for the grid as it is stored.
  const auto stored = [](Value y) { return convert(convert(y, DType::BF16), DType::F32); };
  const Value weight = reshape(product.operand(1), {depth / group, group, columns});
  const Value low = stored(reduce(Op::ReduceMin, weight, {1}));
  const Value step = stored(maximum((reduce(Op::ReduceMax, weight, {1}) - low) / 15, kLeastStep));
  const Value pairs =
      reshape(to_levels((weight - low) / step, 0, 15, DType::U8), {depth / 2, 2, columns});
  const Value bytes = slice(pairs, 1, 0, 1) | map(Fn::Shl, {slice(pairs, 1, 1, 1), 4});
  const Value rows = reshape(x, {numel(trimmed(x.shape(), 0, 1)), depth});
  return reshape(
      product.graph().add(Op::NibbleMatMul, {rows, remove_axes(bytes, {1}),
                                             convert(concat({step, low}, 1), DType::BF16)}),
      product.shape());
}

}  // namespace afterglow::passes
