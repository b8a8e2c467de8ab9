#include "lower/dot_operands.h"

#include "quantize/conversions.h"

namespace afterglow::lower {

using namespace graph;
using namespace quantize;

namespace {

/// The same values, from levels of the other signedness.
Levels flipped(const Levels& x) {
  const bool was_signed = x.levels.dtype() == DType::I8;
  const int64_t shift = was_signed ? 128 : -128;
  const Value levels = convert(map(Fn::Xor, {x.levels, was_signed ? -128 : 128}),
                               was_signed ? DType::U8 : DType::I8);
  const std::optional<Scalar> zero = x.zero_point ? as_scalar(x.zero_point) : Scalar(0);
  return {levels,
          zero ? scalar(levels.graph(), DType::I32, zero->to_int() + shift) : x.zero_point + shift};
}

/// x (w - z) is x w - z (x 1), and one column of ones serves a whole group.
Value without_weight_zero(Value product, const Levels& weight) {
  const Value w = weight.levels;
  const bool is_grouped = product.is(Op::Conv) && w.size(1) != product.operand(0).size(-1);
  const Shape shape =
      is_grouped ? w.shape() : replaced(w.shape(), product.is(Op::Conv) ? 0 : w.rank() - 1, 1);
  Attributes attributes = product->attributes;
  attributes.pair_limit = 0;  // it was a promise about w - z
  const auto times = [&](Value levels) {
    return w.graph().add(product->op, {product.operand(0), convert(levels, DType::I32)},
                         attributes);
  };
  return times(w) -
         times(full(w.graph(), {DType::I8, shape}, 1)) * by_column(product, weight.zero_point);
}

/// (x - z) w is x w - z (1 w), if the padding holds z.
Value of_bytes(Value product, const Packer& packer,
               const std::function<Value(const Factors&)>& multiply) {
  std::optional<Levels> x = as_levels(product.operand(0));
  std::optional<Levels> weight = as_levels(product.operand(1));
  if (!x || !weight || !can_multiply(product, *x, *weight)) return {};
  if (weight->levels.dtype() == DType::U8) weight = flipped(*weight);
  if (weight->zero_point) return without_weight_zero(product, *weight);
  const DotInstruction& dot = packer.target->dot_for_bytes(product->attributes.pair_limit);
  if (product.is(Op::Conv) && !x->has_level_as_zero()) return {};
  if (is_byte(dot.left) && x->levels.dtype() != dot.left) x = flipped(*x);

  Factors factors{x->levels, weight->levels, dot.run()};
  if (!x->zero_point) return multiply(factors);
  if (product.is(Op::Conv)) {
    const std::optional<Scalar> zero = as_scalar(x->zero_point);
    if (!zero) factors.fill = convert(reshape(x->zero_point, {}), x->levels.dtype());
    if (zero && zero->to_int() != 0) factors.fill = scalar_like(x->levels, *zero);
  }
  const Value totals = sum(convert(weight->levels, DType::I32), summed_axes(product));
  return multiply(factors) - x->zero_point * by_column(product, totals);
}

Factors of_floats(Value product, const Packer& packer) {
  Factors factors{product.operand(0), product.operand(1)};
  const auto narrow = [&](Value x) {
    const Value stored = before_widening(x);
    return stored && (stored.dtype() != DType::F16 || packer.target->converts_float16) ? stored : x;
  };
  factors.right = narrow(factors.right);
  // Staging needs runs of a known length.
  if (!is_half(factors.right.dtype()) || !factors.left.size(-1).is_constant()) return factors;
  if (const Value left = narrow(factors.left); left.dtype() == factors.right.dtype()) {
    factors.left = left;
    if (const DotInstruction* dot = packer.target->dot(left.dtype()))
      factors.interleave = dot->run();
  }
  return factors;
}

}  // namespace

Value with_narrow_factors(Value product, const Packer& packer,
                          const std::function<Value(const Factors&)>& multiply) {
  if (product.dtype() == DType::F32) return multiply(of_floats(product, packer));
  if (product.dtype() == DType::I32) {
    if (const Value result = of_bytes(product, packer, multiply)) return result;
  }
  return multiply({product.operand(0), product.operand(1)});
}

}  // namespace afterglow::lower
