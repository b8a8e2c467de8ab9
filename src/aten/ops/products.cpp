// Matrix products and attention.
#include "aten/promotion.h"

namespace afterglow::aten {
namespace {

void require_same_dtype(Value a, Value b) {
  require(a.dtype() == b.dtype(), "expected equal dtypes, got {} and {}", long_name(a.dtype()),
          long_name(b.dtype()));
}

/// torch.matmul, with a widened result.
Value product(Value a, Value b) {
  require_same_dtype(a, b);
  require(a.rank() > 0 && b.rank() > 0, "both arguments need at least 1 dimension");
  const Value y = matmul(widened(a.rank() == 1 ? insert_axis(a, 0) : a),
                         widened(b.rank() == 1 ? insert_axis(b, 1) : b));
  Ints added;
  if (a.rank() == 1) added.push_back(y.rank() - 2);
  if (b.rank() == 1) added.push_back(y.rank() - 1);
  return remove_axes(y, added);
}

/// For operators such as mm and bmm, which fix the ranks and do not broadcast.
Value exact_product(Value a, Value b, int64_t rank_a, int64_t rank_b) {
  require(a.rank() == rank_a && b.rank() == rank_b && (rank_a < 3 || a.size(0) == b.size(0)),
          "shapes {} and {} cannot be multiplied", a.shape(), b.shape());
  return product(a, b);
}

Definition plain(int64_t rank_a, int64_t rank_b) {
  return [=](const Call& c) {
    return convert(exact_product(c.self(), c[1].value(), rank_a, rank_b), c.self().dtype());
  };
}

/// beta * self + alpha * product. With beta 0, not even a NaN in self counts.
Definition with_addend(int64_t rank_a, int64_t rank_b) {
  return [=](const Call& c) {
    require_same_dtype(c.self(), c[1].value());
    const Value y = exact_product(c[1].value(), c[2].value(), rank_a, rank_b) * c["alpha"].scalar();
    const Value addend = broadcast(widened(c.self()), y.shape());
    return convert(c["beta"].number() == 0 ? y : y + addend * c["beta"].scalar(), c.self().dtype());
  };
}

Value linear(const Call& c) {
  const Value weight = c["weight"].value();
  require(weight.rank() == 1 || weight.rank() == 2, "the weight must have 1 or 2 dimensions");
  const Value y = product(c.self(), swap_axes(weight, 0, weight.rank() - 1));
  return convert(c["bias"] ? y + convert(c["bias"].value(), y.dtype()) : y, c.self().dtype());
}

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

Value attention(const Call& c) {
  require<UnsupportedError>(c["dropout_p"].number() == 0,
                            "dropout is random in training mode; call model.eval() first");
  std::vector<Value> operands;
  Shape batch;
  for (const int position : {0, 1, 2}) {
    require_same_dtype(c.self(), c[position].value());
    Value x = floating(c[position].value());
    require(x.rank() >= 2, "query, key and value need at least 2 dimensions");
    if (c["enable_gqa"].flag() && x.rank() >= 3 && c.self().rank() >= 3)
      x = with_heads(x, c.self().size(-3));
    batch = broadcast_shapes(batch, trimmed(x.shape(), 0, 2));
    operands.push_back(x);
  }
  for (Value& x : operands) x = broadcast(x, joined(batch, {x.size(-2), x.size(-1)}));

  const Value q = operands[0];
  const Value usual_scale = 1 / sqrt(size_value(c.graph(), DType::F64, max(q.size(-1), 1)));
  operands.push_back(c["scale"] ? scalar_like(q, c["scale"].number())
                                : convert(usual_scale, q.dtype()));

  Value bias;
  if (c["attn_mask"]) bias = additive(c["attn_mask"].value(), q.dtype());
  if (c["is_causal"].flag()) {
    const Shape scores{q.size(-2), operands[1].size(-2)};
    const Value causal =
        additive(coordinates(c.graph(), scores, 1) <= coordinates(c.graph(), scores, 0), q.dtype());
    bias = bias ? bias + causal : causal;
  }
  if (bias) operands.push_back(swap_axes(with_rank(bias, q.rank()), q.rank() - 2, q.rank() - 1));
  return convert(c.graph().add(Op::Attention, std::move(operands)), c.self().dtype());
}

}  // namespace

void define_products(Library& library) {
  library.define("matmul linalg_matmul", [](const Call& c) {
    return convert(product(c.self(), c[1].value()), c.self().dtype());
  });
  library.define("dot", plain(1, 1));
  library.define("mv", plain(2, 1));
  library.define("mm", plain(2, 2));
  library.define("bmm", plain(3, 3));
  library.define("addmv", with_addend(2, 1));
  library.define("addmm", with_addend(2, 2));
  library.define("baddbmm", with_addend(3, 3));
  library.define("linear", linear);
  library.define("scaled_dot_product_attention", attention);
}

}  // namespace afterglow::aten
