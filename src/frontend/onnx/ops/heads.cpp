#include "frontend/onnx/ops/heads.h"

#include "frontend/aten/promotion.h"

namespace afterglow::onnx {

using aten::floating;

Value split_heads(Value x, const Expr& heads) {
  require(x.rank() == 3, "expected 3 dimensions, got shape {}", x.shape());
  return swap_axes(aten::checked_reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1,
                   2);
}

Value merge_heads(Value x) {
  return reshape(swap_axes(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Value repeat_heads(const Operation& op, Value x, const Expr& heads) {
  if (x.size(1) == heads) return x;
  require(x.size(1).value() > 0 && heads.value() % x.size(1).value() == 0,
          "{} heads cannot share {}", heads, x.size(1));
  return op.apply("aten::repeat_interleave",
                  {{"self", x}, {"repeats", heads / x.size(1)}, {"dim", Expr(1)}});
}

// As views of pairs, so that nothing is stored but the result.
Value rotated(const Operation& op, Value heads, Value cosines, Value sines, bool are_interleaved) {
  require(cosines.rank() == 3 && sines.shape() == cosines.shape(),
          "the cosines and sines must have one shape of 3 dimensions");
  const Expr& pairs = cosines.size(2);
  const Shape rows = trimmed(heads.shape(), 0, 1);
  const int64_t axis = are_interleaved ? 4 : 3;
  const Value x = reshape(slice(floating(heads), 3, 0, pairs * 2),
                          joined(rows, are_interleaved ? Shape{pairs, 2} : Shape{2, pairs}));
  const auto factor = [&](Value table) {
    return op.broadcaster().fitted(insert_axis(insert_axis(convert(table, x.dtype()), 1), axis),
                                   x.shape());
  };
  const Value signs =
      along(op.graph().add_constant(Array::from<double>(x.dtype(), {2}, {-1, 1})), axis, 5);
  const Value turned = x * factor(cosines) + slice(x, axis, 1, 2, -1) * (factor(sines) * signs);
  const Value first = convert(reshape(turned, joined(rows, {pairs * 2})), heads.dtype());
  if (first.shape() == heads.shape()) return first;
  return concat({first, slice(heads, 3, pairs * 2, heads.size(3) - pairs * 2)}, 3);
}

Attending::Attending(const Operation& op, Value query, Value key, Value value)
    : op_(op), query_(floating(query)) {
  require(query.rank() == 4 && key.rank() == 4 && value.rank() == 4,
          "the heads must have 4 dimensions");
  Broadcaster& broadcaster = op.broadcaster();
  key_ = broadcaster.with_shape(convert(key, query_.dtype()),
                                {query.size(0), key.size(1), key.size(2), query.size(3)});
  value_ = broadcaster.with_shape(convert(value, query_.dtype()),
                                  replaced(key_.shape(), 3, value.size(3)));
}

void Attending::add_bias(Value bias) {
  bias = op_.broadcaster().fitted(convert(bias, query_.dtype()), score_shape());
  bias_ = bias_ ? bias_ + bias : bias;
}

void Attending::allow_only(Value is_seen) {
  add_bias(select(is_seen, scalar_like(query_, 0), Scalar::lowest(query_.dtype())));
}

Value Attending::key_positions() const { return coordinates(op_.graph(), score_shape(), 3); }

Value Attending::query_positions(Value offset) const {
  return coordinates(op_.graph(), score_shape(), 2) +
         op_.broadcaster().fitted(along(offset, 0, 4), score_shape());
}

Value Attending::result() const {
  const auto unless_zero = [](double number) { return number != 0 ? number : aten::Argument(); };
  return op_.apply("aten::scaled_dot_product_attention",
                   {{"query", query_},
                    {"key", repeat_heads(op_, key_, query_.size(1))},
                    {"value", value()},
                    {"attn_mask", or_none(bias_)},
                    {"dropout_p", 0.0},
                    {"scale", unless_zero(scale)},
                    {"softcap", unless_zero(cap)}});
}

Value Attending::scores(int64_t stage) const {
  Value y = matmul(query_, swap_axes(repeat_heads(op_, key_, query_.size(1)), 2, 3));
  y = scale != 0 ? y * scale : y / sqrt(size_value(op_.graph(), y.dtype(), query_.size(3)));
  if (stage >= 1 && cap != 0) y = tanh(y / cap) * cap;
  return stage >= 2 && bias_ ? y + bias_ : y;
}

}  // namespace afterglow::onnx
