// The standard's kinds of attention, and its rotary embedding.
#include "frontend/onnx/element_types.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/heads.h"
#include "frontend/onnx/ops/slicing.h"
#include "graph/control_flow.h"

namespace afterglow::onnx {
namespace {

/// A mask that is too short hides the keys after it.
void add_mask(const Operation& op, Attending& attending, Value mask, const Expr& keys) {
  const bool is_bool = mask.dtype() == DType::Bool;
  if (!is_bool) mask = is_float(mask.dtype()) ? widened(mask) : convert(mask, DType::F32);
  if (mask.rank() > 0 && always_lt(mask.size(-1), keys) && op.opset() >= 24) {
    const Shape none(mask.rank());
    mask = pad(mask, none, replaced(none, mask.rank() - 1, keys - mask.size(-1)),
               Scalar::lowest(mask.dtype()));
  }
  is_bool ? attending.allow_only(mask) : attending.add_bias(mask);
}

Results attention(const Operation& op) {
  op.ignore({"q_num_heads", "kv_num_heads", "softmax_precision"});  // it is float32 or more
  const bool is_packed = op[0].rank() == 3;
  const auto heads = [&](size_t position, const char* count) {
    return is_packed ? split_heads(op[position], op.count(count)) : op.of_rank(position, 4);
  };
  const auto with_past = [&](size_t position, size_t past) {
    const Value fresh = heads(position, "kv_num_heads");
    return op.optional(past) ? concatenated(op, {op.of_rank(past, 4), fresh}, 2) : fresh;
  };
  const Value query = heads(0, "q_num_heads");
  const Value key = with_past(1, 4);
  const Value value = with_past(2, 5);
  Attending attending(op, query, key, value);
  attending.scale = op.number("scale", 0);
  attending.cap = op.number("softcap", 0);
  require<UnsupportedError>(attending.scale != 0 || !op.has("scale"), "its scale is 0");
  if (op.optional(3)) add_mask(op, attending, op[3], key.size(2));

  const Value keys = attending.key_positions();
  Value offset = size_value(op.graph(), DType::I64, op.optional(4) ? op[4].size(2) : 0);
  Value is_seen;
  const auto limit_to = [&](Value holds) { is_seen = is_seen ? is_seen & holds : holds; };
  if (op.optional(6)) {
    const Value lengths = op.broadcaster().with_shape(op[6], {query.size(0)});
    limit_to(keys < along(lengths, 0, 4));
    if (!op.optional(4)) offset = lengths - size_value(op.graph(), DType::I64, query.size(2));
  }
  const Value queries = attending.query_positions(offset);
  if (op.flag("is_causal")) limit_to(keys <= queries);
  if (const int64_t left = op.integer("left_window_size", -1); left >= 0)
    limit_to(queries - keys <= left);
  if (const int64_t right = op.integer("right_window_size", -1); right >= 0)
    limit_to(keys - queries <= right);
  if (is_seen) attending.allow_only(is_seen);

  const int64_t stage = op.integer("qk_matmul_output_mode", 0);
  const Value scores = attending.scores(stage);
  const Value y = convert(attending.result(), op[0].dtype());
  return {
      is_packed ? merge_heads(y) : y, key, value,
      convert(stage == 3 ? op.apply("aten::_safe_softmax", {{"self", scores}, {"dim", Expr(-1)}})
                         : scores,
              op[0].dtype())};
}

Value flex_attention(const Operation& op) {
  Attending attending(op, op[0], op[1], op[2]);
  attending.scale = op.number("scale", 0);
  const DType dtype = op.has("softmax_precision") ? required_dtype(op.integer("softmax_precision"))
                                                  : compute_type(op[0].dtype());
  const auto modified = [&](const char* name, Value x) {
    if (!op.has(name)) return x;
    const Results results = op.import(op.subgraph(name), {x});
    require(results.size() == 1 && results[0].tensor, "{} must return one tensor", name);
    return op.broadcaster().with_shape(results[0].tensor, x.shape());
  };
  const Value scores = modified("score_mod", convert(attending.scores(0), dtype));
  const Value weights =
      modified("prob_mod", op.apply("aten::softmax", {{"self", scores}, {"dim", Expr(-1)}}));
  return convert(matmul(convert(weights, attending.value().dtype()), attending.value()),
                 op[0].dtype());
}

Results linear_attention(const Operation& op) {
  op.ignore({"chunk_size"});
  const std::string rule = op.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const auto heads = [&](size_t position, const Expr& count) {
    return split_heads(convert(op[position], DType::F32), count);
  };
  const int64_t key_heads = op.count("kv_num_heads");
  const Expr states = op.integer("v_num_heads", 0) == 0 ? key_heads : op.count("v_num_heads");
  const Value query =
      repeat_heads(op, heads(0, op.count("q_num_heads")), max(states, op.count("q_num_heads")));
  const Shape rows{query.size(0), states, query.size(2)};
  const auto fitted = [&](Value x) {
    return op.broadcaster().fitted(x, joined(rows, {x.size(3)}));
  };
  const Value key = op.broadcaster().with_size(
      fitted(repeat_heads(op, heads(1, key_heads), states)), 3, query.size(3));
  const Value value = fitted(heads(2, states));
  const Value decay = rule.starts_with("gated") ? fitted(exp(heads(4, states))) : Value();
  const Value rate = rule.ends_with("delta")
                         ? fitted(heads(5, op.of_rank(5, 3).size(2).value() == 1 ? 1 : states))
                         : Value();
  const Shape shape{query.size(0), states, key.size(3), value.size(3)};
  const DType state_type = (op.optional(3) ? op[3] : op[0]).dtype();
  const Value first = op.optional(3)
                          ? convert(op.broadcaster().with_shape(op[3], shape), DType::F32)
                          : full(op.graph(), {DType::F32, shape}, 0);
  const double given_scale = op.number("scale", 0);
  if (query.size(2) == 0) {
    return {full(op.graph(), {op[0].dtype(), {shape[0], 0, query.size(1) * shape[3]}}, 0),
            convert(first, state_type),
            full(op.graph(), {state_type, joined({shape[0], 0}, trimmed(shape, 1, 0))}, 0)};
  }

  LoopBuilder loop(op.graph(), query.size(2));
  const auto now = [&](Value x) { return slice(x, 2, loop.counter(), 1); };
  const Value carried = loop.carry(first);
  Value state = decay ? carried * swap_axes(now(decay), 2, 3) : carried;
  const Value change = rate ? now(rate) * (now(value) - matmul(now(key), state)) : now(value);
  state = state + swap_axes(now(key), 2, 3) * change;
  loop.set_next(carried, state);
  loop.collect(remove_axes(matmul(now(query), repeat_heads(op, state, query.size(1))), {2}),
               loop.counter());
  if (op.wants(2)) loop.collect(state, loop.counter());
  const std::vector<Value> last = loop.finish();
  const Value y = merge_heads(move_axis(last[1], 0, 2)) *
                  (given_scale != 0 ? given_scale : 1 / std::sqrt(key.size(3).value()));
  Results results{convert(y, op[0].dtype()), convert(last[0], state_type)};
  if (op.wants(2)) results.emplace_back(convert(swap_axes(last[2], 0, 1), state_type));
  return results;
}

Value rotary_embedding(const Operation& op) {
  op.ignore({"num_heads"});
  const Value heads =
      op[0].rank() == 3 ? split_heads(op[0], op.count("num_heads")) : op.of_rank(0, 4);
  const int64_t width = op.integer("rotary_embedding_dim", 0);
  const auto table = [&](size_t position) {
    const Value rows = op.optional(3) ? gather(op.of_rank(position, 2), {op.of_rank(3, 2)})
                                      : op.of_rank(position, 3);
    return slice(rows, 2, 0, (width > 0 ? width : heads.size(3)) / 2);
  };
  const Value y = rotated(op, heads, table(1), table(2), op.flag("interleaved"));
  return op[0].rank() == 3 ? merge_heads(y) : y;
}

}  // namespace

void define_attention(Operators& operators) {
  operators.define("Attention", attention);
  operators.define("ai.onnx.preview::FlexAttention", flex_attention);
  operators.define("LinearAttention", linear_attention);
  operators.define("RotaryEmbedding", rotary_embedding);
}

}  // namespace afterglow::onnx
