// Scaled dot-product attention, and the forward and backward kernels that autograd records for it.
#include "aten/promotion.h"

namespace afterglow::aten {
namespace {

Value additive(Value mask, DType dtype) {
  if (mask.dtype() != DType::Bool) return convert(mask, dtype);
  return select(mask, scalar(mask.graph(), dtype, 0), Scalar::lowest(dtype));
}

/// Repeats each head, for grouped-query attention.
Value with_heads(Value x, const Expr& heads) {
  const int64_t axis = x.rank() - 3;
  const Value opened = insert_axis(x, axis + 1);
  return reshape(broadcast(opened, replaced(opened.shape(), axis + 1, heads / x.size(axis))),
                 replaced(x.shape(), axis, heads));
}

Value transposed(Value matrices) {
  return swap_axes(matrices, matrices.rank() - 2, matrices.rank() - 1);
}

/// The arguments, widened and with equal batch axes.
struct Attention {
  Attention(const Call& c, bool shares_heads) : dtype(c["query"].value().dtype()) {
    require<UnsupportedError>(c["dropout_p"].number() == 0, "its dropout is random");
    const Value given = c["query"].value();
    Shape batch;
    for (const auto& [x, name] : {std::pair(&query, "query"), {&key, "key"}, {&value, "value"}}) {
      require(c[name].value().dtype() == dtype, "query, key and value must have one dtype");
      *x = floating(c[name].value());
      require(x->rank() >= 2, "query, key and value need at least 2 dimensions");
      if (shares_heads && x->rank() >= 3 && given.rank() >= 3) *x = with_heads(*x, given.size(-3));
      batch = broadcast_shapes(batch, trimmed(x->shape(), 0, 2));
    }
    for (Value* x : {&query, &key, &value})
      *x = broadcast(*x, joined(batch, {x->size(-2), x->size(-1)}));

    const Value usual_scale = 1 / sqrt(size_value(c.graph(), DType::F64, max(query.size(-1), 1)));
    scale =
        c["scale"] ? as_value(c, c["scale"], query.dtype()) : convert(usual_scale, query.dtype());
    if (c["attn_mask"]) bias = additive(c["attn_mask"].value(), query.dtype());
    if (c["is_causal"].flag() && key.size(-2) != 1) {  // every query sees the first key
      const Shape grid{query.size(-2), key.size(-2)};
      const Value causal = additive(
          coordinates(c.graph(), grid, 1) <= coordinates(c.graph(), grid, 0), query.dtype());
      bias = bias ? bias + causal : causal;
    }
  }

  Value result() const {
    std::vector<Value> operands{query, key, value, scale, scalar_like(query, 0)};
    if (bias) operands.push_back(transposed(with_rank(bias, query.rank())));
    return convert(query.graph().add(Op::Attention, std::move(operands)), dtype);
  }

  Value scores() const {
    const Value products = matmul(query, transposed(key)) * scale;
    return bias ? products + bias : products;
  }

  DType dtype;
  Value query;
  Value key;
  Value value;
  Value scale;
  Value bias;  // may be null
};

Argument::List forward(const Call& c) {
  const Attention attention(c, true);
  const Value totals =
      c.run("aten::logsumexp", {{"self", attention.scores()}, {"dim", Expr(-1)}}).value();
  return {attention.result(), select(equal(totals, Scalar::lowest(totals.dtype())), 0, totals)};
}

Argument::List backward(const Call& c) {
  const Attention a(c, true);
  const Value incoming = floating(c["grad_out"].value());
  const Value weights = exp(a.scores() - insert_axis(floating(c["logsumexp"].value()), 3));
  const Value centre = sum(incoming * floating(c["out"].value()), {3});
  const Value of_scores = weights * (matmul(incoming, transposed(a.value)) - centre) * a.scale;
  const auto gradient = [&](const char* name, Value per_head) {
    const Shape shape = c[name].value().shape();
    const Shape grouped{shape[0], shape[1], per_head.size(1) / shape[1], shape[2], shape[3]};
    return convert(reshape(sum(reshape(per_head, grouped), {2}), shape), a.dtype);
  };
  return {gradient("query", matmul(of_scores, a.key)),
          gradient("key", matmul(transposed(of_scores), a.query)),
          gradient("value", matmul(transposed(weights), incoming))};
}

}  // namespace

void define_attention(Library& library) {
  library.define("scaled_dot_product_attention",
                 [](const Call& c) { return Attention(c, c["enable_gqa"].flag()).result(); });
  library.define("_scaled_dot_product_flash_attention_for_cpu", forward);
  library.define("_scaled_dot_product_flash_attention_for_cpu_backward", backward);
}

}  // namespace afterglow::aten
