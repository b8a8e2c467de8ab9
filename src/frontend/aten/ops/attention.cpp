// Scaled dot-product attention, the forward and backward kernels that autograd records for it, and
// the layers that are built on it.
#include "graph/attention.h"

#include <cmath>

#include "frontend/aten/promotion.h"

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
    if (c["softcap"]) cap = as_value(c, c["softcap"], query.dtype());  // which only ONNX has
    if (c["attn_mask"]) bias = additive(c["attn_mask"].value(), query.dtype());
    if (c["is_causal"].flag() && key.size(-2) != 1) {  // every query sees the first key
      const Shape grid{query.size(-2), key.size(-2)};
      const Value causal = additive(
          coordinates(c.graph(), grid, 1) <= coordinates(c.graph(), grid, 0), query.dtype());
      bias = bias ? bias + causal : causal;
    }
  }

  Value result() const {
    const graph::Attention primitive{
        .query = query,
        .key = key,
        .value = value,
        .scale = scale,
        .masked = scalar_like(query, 0),
        .bias = bias ? transposed(with_rank(bias, query.rank())) : Value(),
        .cap = cap};
    return convert(primitive.add(), dtype);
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
  Value cap;   // likewise
};

Argument::List fused_forward(const Call& c) {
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

// The fused kernels that nn.MultiheadAttention and nn.TransformerEncoderLayer use in evaluation.

Value projected(const Call& c, Value x, Value weight, Value bias) {
  return c.run("aten::linear", {{"input", x}, {"weight", weight}, {"bias", bias}}).value();
}

/// What to add to scores of the shape [batch, head, query, key]. These kernels take any element of
/// a mask that is not zero for "hidden", even in a mask of floats.
Value mask_bias(const Call& c, Value scores) {
  constexpr int64_t kQueriesByKeys = 0;
  constexpr int64_t kBatchByKeys = 1;
  Value hidden = convert(c["mask"].value(), DType::Bool);
  if (hidden.rank() == 2) {
    require(c["mask_type"].is<Expr>(), "a mask needs a mask_type");
    const int64_t type = c["mask_type"].integer();
    require(type == kQueriesByKeys || type == kBatchByKeys, "this mask_type needs 4 dimensions");
    if (type == kBatchByKeys) hidden = insert_axis(insert_axis(hidden, 1), 1);
  } else {
    require(hidden.rank() == 4, "the mask must have 2 or 4 dimensions");
  }
  return select(with_rank(hidden, 4), scalar_like(scores, Scalar::lowest(scores.dtype())), 0);
}

/// Written out, for the attention pass to fuse. Unlike in scaled_dot_product_attention, a query
/// whose keys are all hidden gives NaN.
struct MultiHead {
  MultiHead(const Call& c, Value query, Value key, Value value, int64_t heads) {
    c.ignore({"mask_type"});  // without a mask
    const int64_t width = c["embed_dim"].integer();
    require(heads > 0 && width % heads == 0, "embed_dim must be a multiple of the number of heads");
    const auto project = [&](Value x, int64_t part) {
      require(x.rank() == 3, "query, key and value must have 3 dimensions");
      const auto own = [&](const char* name) {
        return slice(c[name].value(), 0, part * width, width);
      };
      const Value y = floating(projected(c, x, own("qkv_weight"), own("qkv_bias")));
      return swap_axes(reshape(y, {x.size(0), x.size(1), heads, width / heads}), 1, 2);
    };
    const Value queries = project(query, 0);
    const double scale = 1 / std::sqrt(static_cast<double>(width) / static_cast<double>(heads));
    Value scores = matmul(queries, swap_axes(project(key, 1), 2, 3)) * scale;
    if (c["mask"]) scores = scores + mask_bias(c, scores);
    weights = along_axis(Op::Softmax, scores, 3);
    const Value mixed = reshape(swap_axes(matmul(weights, project(value, 2)), 1, 2), query.shape());
    result = projected(c, convert(mixed, query.dtype()), c["proj_weight"].value(),
                       c["proj_bias"].value());
  }

  Value weights;
  Value result;
};

Argument::List multi_head_attention(const Call& c) {
  const MultiHead attention(c, c["query"].value(), c["key"].value(), c["value"].value(),
                            c["num_head"].integer());
  const bool averages = c["average_attn_weights"].flag();
  if (!c["need_weights"].flag()) return {attention.result, Argument()};
  const Value weights =
      averages ? remove_axes(mean(attention.weights, {1}), {1}) : attention.weights;
  return {attention.result, convert(weights, attention.result.dtype())};
}

Value encoder_layer(const Call& c) {
  const auto parameter = [&](std::string_view name, int number) {
    return c[fmt::format("{}_{}", name, number)].value();
  };
  const auto attend = [&](Value x) {
    return MultiHead(c, x, x, x, c["num_heads"].integer()).result;
  };
  const auto feed_forward = [&](Value x) {
    const Value inner = projected(c, x, parameter("ffn_weight", 1), parameter("ffn_bias", 1));
    const char* activation = c["use_gelu"].flag() ? "aten::gelu" : "aten::relu";
    return projected(c, c.run(activation, {{"self", inner}}).value(), parameter("ffn_weight", 2),
                     parameter("ffn_bias", 2));
  };
  const auto with_residual = [&](Value x, int number, const auto& block) {
    const auto norm = [&](Value y) {
      return c
          .run("aten::layer_norm", {{"input", y},
                                    {"normalized_shape", Argument::List{c["embed_dim"]}},
                                    {"weight", parameter("norm_weight", number)},
                                    {"bias", parameter("norm_bias", number)},
                                    {"eps", c["eps"]}})
          .value();
    };
    const auto plus_x = [&](Value y) { return convert(widened(x) + widened(y), x.dtype()); };
    return c["norm_first"].flag() ? plus_x(block(norm(x))) : norm(plus_x(block(x)));
  };
  return with_residual(with_residual(c.self(), 1, attend), 2, feed_forward);
}

}  // namespace

void define_attention(Library& library) {
  library.define("scaled_dot_product_attention",
                 [](const Call& c) { return Attention(c, c["enable_gqa"].flag()).result(); });
  library.define("_scaled_dot_product_flash_attention_for_cpu", fused_forward);
  library.define("_scaled_dot_product_flash_attention_for_cpu_backward", backward);
  library.define("_native_multi_head_attention", multi_head_attention);
  library.define("_transformer_encoder_layer_fwd", encoder_layer);
}

}  // namespace afterglow::aten
