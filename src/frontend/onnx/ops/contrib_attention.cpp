// ONNX Runtime's own kinds of attention, which its optimizers write.
#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/heads.h"
#include "frontend/onnx/ops/products.h"
#include "frontend/onnx/ops/quantization.h"
#include "frontend/onnx/ops/slicing.h"

namespace afterglow::onnx {
namespace {

/// From each sequence's length, or from a flag for each key, or for each query and key.
Value seen_by(const Operation& op, const Attending& attending, Value mask, const Expr& batch) {
  require<UnsupportedError>(1 <= mask.rank() && mask.rank() <= 3,
                            "a mask of {} dimensions is not supported", mask.rank());
  if (mask.rank() > 1) return insert_axis(mask.rank() == 2 ? insert_axis(mask, 1) : mask, 1) > 0;
  const Value keys = attending.key_positions();
  const auto limits = [&](Value some) { return along(convert(some, DType::I64), 0, 4); };
  if (mask.size(0) != batch * 2) return keys < limits(op.broadcaster().with_size(mask, 0, batch));
  return (keys < limits(slice(mask, 0, 0, batch))) & (keys >= limits(slice(mask, 0, batch, batch)));
}

struct Heads {
  Value query;
  Value key;
  Value value;
  /// How many of the keys come from earlier calls.
  Expr past;
};

/// The mask and the bias may be null.
Value attend(const Operation& op, const Heads& heads, Value mask, Value bias) {
  require<UnsupportedError>(!op.flag("do_rotary") && !op.flag("past_present_share_buffer"),
                            "rotary embeddings and shared buffers are not supported here");
  op.ignore({"rotary_embedding_dim"});
  Attending attending(op, heads.query, heads.key, heads.value);
  attending.scale = op.number("scale", 0);
  const double hidden = op.number("mask_filter_value", -10000);
  if (mask)
    attending.add_bias(select(seen_by(op, attending, mask, heads.query.size(0)),
                              scalar(op.graph(), DType::F32, 0), hidden));
  if (bias) attending.add_bias(bias);
  if (op.flag("unidirectional")) {
    // ONNX Runtime's mask is neither aligned with the first key nor with the last otherwise.
    op.broadcaster().same_size(heads.key.size(2), heads.past + heads.query.size(2));
    const Value earlier = size_value(op.graph(), DType::I64, heads.past);
    attending.allow_only(attending.key_positions() <= attending.query_positions(earlier));
  }
  return merge_heads(attending.result());
}

/// With its own projections. `past` is null, or has the earlier keys and values along its first
/// axis.
Results projected_attention(const Operation& op, Value x, Value weights, Value mask, Value past,
                            Value bias) {
  const Ints widths = op.integers("qkv_hidden_sizes", Ints(3, weights.size(1).value() / 3));
  require(widths.size() == 3, "qkv_hidden_sizes must have 3 values");
  const std::vector<Value> columns = split(op, weights, 1, to_shape(widths));
  std::vector<Value> parts;
  for (size_t i = 0; i < 3; ++i) {
    Value y = product(op, x, columns[i]);
    if (op.optional(2)) y = y + split(op, widened(op.of_rank(2, 1)), 0, to_shape(widths))[i];
    y = split_heads(y, op.count("num_heads"));
    if (past && i > 0)
      y = concatenated(
          op, {widened(remove_axes(slice(past, 0, static_cast<int64_t>(i) - 1, 1), {0})), y}, 2);
    parts.push_back(y);
  }
  const DType dtype = is_float(op[0].dtype()) ? op[0].dtype() : DType::F32;
  Results results{convert(
      attend(op, {parts[0], parts[1], parts[2], past ? past.size(3) : 0}, mask, bias), dtype)};
  if (op.wants(1))
    results.emplace_back(
        convert(concat({insert_axis(parts[1], 0), insert_axis(parts[2], 0)}, 0), dtype));
  return results;
}

Results multi_head_attention(const Operation& op) {
  require<UnsupportedError>(op[0].rank() == 3 && op.optional(1) && op.optional(2),
                            "packed queries, keys and values are not supported");
  Expr first_bias = 0;
  const auto heads = [&](size_t position) {
    Value x = op[position];
    if (x.rank() == 4) return x;  // from an encoder, with its bias already
    x = op.of_rank(position, 3);
    if (op.optional(3))
      x = convert(widened(x) + widened(slice(op.of_rank(3, 1), 0, first_bias, x.size(2))),
                  x.dtype());
    first_bias += x.size(-1);
    return split_heads(x, op.count("num_heads"));
  };
  const auto with_past = [&](Value fresh, size_t past) {
    return op.optional(past) ? concatenated(op, {op.of_rank(past, 4), fresh}, 2) : fresh;
  };
  const Heads all{heads(0), with_past(heads(1), 6), with_past(heads(2), 7),
                  op.optional(6) ? op[6].size(2) : 0};
  return {convert(attend(op, all, op.optional(4), op.optional(5)), op[0].dtype()), all.key,
          all.value};
}

Value contrib_rotary_embedding(const Operation& op) {
  require<UnsupportedError>(op.number("scale", 1) == 1 && !op.flag("is_packed_batching"),
                            "a scale and packed batches are not supported");
  const int64_t given_width = op.integer("rotary_embedding_dim", 0);
  const Expr width = given_width > 0 ? given_width : op.of_rank(2, 2).size(1) * 2;
  const int64_t count = op.integer("num_heads", 0);
  require(always_lt(0, width), "nothing is rotated");
  const Value heads =
      op[0].rank() == 4
          ? op[0]
          : split_heads(op[0], count > 0 ? count : max(op.of_rank(0, 3).size(2) / width, 1));
  // A single position is that of the first token.
  const Value positions = op[1].rank() < 2
                              ? with_rank(op.single(1) + iota(op.graph(), heads.size(2)), 2)
                              : op.of_rank(1, 2);
  const auto table = [&](size_t position) {
    return slice(gather(op.of_rank(position, 2), {positions}), 2, 0, width / 2);
  };
  const Value y = rotated(op, heads, table(2), table(3), op.flag("interleaved"));
  return op[0].rank() == 4 ? y : merge_heads(y);
}

Heads grouped_heads(const Operation& op) {
  const auto [many, few] = std::pair(op.count("num_heads"), op.count("kv_num_heads"));
  if (op.optional(1))
    return {split_heads(op[0], many), split_heads(op[1], few), split_heads(op[2], few)};
  const std::vector<Value> parts =
      split(op, split_heads(op[0], many + (2 * few)), 1, {many, few, few});
  return {parts[0], parts[1], parts[2]};
}

/// Each sequence's new tokens follow its earlier ones in the cache, whatever the others' lengths.
Results group_query_attention(const Operation& op) {
  require<UnsupportedError>(op.integer("smooth_softmax", 0) <= 0 && !op.flag("qk_output"),
                            "smooth_softmax and qk_output are not supported");
  Graph& graph = op.graph();
  Heads heads = grouped_heads(op);
  const auto [batch, tokens] = std::pair(heads.query.size(0), heads.query.size(2));
  const Value lengths = convert(aten::checked_reshape(op[5], {batch}), DType::I64) + 1;
  const Value count = size_value(graph, DType::I64, tokens);
  const Value is_prompt =
      equal(convert(op.single(6), DType::I64), count);  // which is padded at its end
  const Value earlier = select(is_prompt, 0, lengths - count);
  const Value positions = insert_axis(earlier, 1) + iota(graph, tokens);
  const bool are_interleaved = op.flag("rotary_interleaved");
  if (op.flag("do_rotary")) {
    const Value at = op.optional(9) ? op.of_rank(9, 2) : positions;
    for (Value* x : {&heads.query, &heads.key})
      *x = rotated(op, *x, gather(op.of_rank(7, 2), {at}), gather(op.of_rank(8, 2), {at}),
                   are_interleaved);
  }
  const Expr past_length = op.optional(3) ? op.of_rank(3, 4).size(2) : 0;
  const Expr room = max(max(op.size(6), past_length), 1);
  const auto stored = [&](Value fresh, size_t past) {
    const Value before = op.optional(past) ? op.broadcaster().with_shape(
                                                 op[past], replaced(fresh.shape(), 2, past_length))
                                           : slice(fresh, 2, 0, 0);
    const Value cache = swap_axes(pad(before, Shape(4), {0, 0, room - past_length, 0}), 1, 2);
    return swap_axes(scatter(Op::Scatter, cache, {insert_axis(iota(graph, batch), 1), positions},
                             swap_axes(fresh, 1, 2)),
                     1, 2);
  };
  const auto [keys, values] = std::pair(stored(heads.key, 3), stored(heads.value, 4));
  Attending attending(op, heads.query, keys, values);
  attending.scale = op.number("scale", 0);
  attending.cap = op.number("softcap", 0);
  const Value distance = attending.query_positions(earlier) - attending.key_positions();
  const int64_t window = op.integer("local_window_size", -1);
  attending.allow_only(window > 0 ? (distance >= 0) & (distance < window) : distance >= 0);
  return {convert(merge_heads(attending.result()), op[0].dtype()), keys, values};
}

}  // namespace

void define_contrib_attention(Operators& operators) {
  const auto past_at = [](const Operation& op, size_t position) {
    return op.optional(position) ? op.of_rank(position, 5) : Value();
  };
  operators.define("com.microsoft::Attention", [past_at](const Operation& op) {
    return projected_attention(op, op.of_rank(0, 3), op.of_rank(1, 2), op.optional(3),
                               past_at(op, 4), op.optional(5));
  });
  operators.define("com.microsoft::QAttention", [past_at](const Operation& op) {
    return projected_attention(op, dequantized(op, op.of_rank(0, 3), op.single(3), op.optional(6)),
                               dequantized(op, op.of_rank(1, 2), op[4], op.optional(7), 1),
                               op.optional(5), past_at(op, 8), {});
  });
  operators.define("com.microsoft::MultiHeadAttention", multi_head_attention);
  operators.define("com.microsoft::GroupQueryAttention", group_query_attention);
  operators.define("com.microsoft::RotaryEmbedding", contrib_rotary_embedding);
}

}  // namespace afterglow::onnx
