// What the operators of attention share. Heads are [batch, head, token, feature].
#pragma once

#include "frontend/onnx/operation.h"

namespace afterglow::onnx {

/// From [batch, token, head * feature], and back.
Value split_heads(Value x, const Expr& heads);
Value merge_heads(Value x);

/// Each head so often in a row that there are `heads`.
Value repeat_heads(const Operation& op, Value x, const Expr& heads);

/// Turns pairs of the first features of each head. `cosines` and `sines` are [batch, token, pair].
/// A pair is two neighbours if they are interleaved, and else one from each half.
Value rotated(const Operation& op, Value heads, Value cosines, Value sines, bool are_interleaved);

/// Scaled dot-product attention. A query that sees no key gives zeros.
class Attending {
 public:
  /// There may be fewer heads of keys and values than of queries.
  Attending(const Operation& op, Value query, Value key, Value value);

  /// Both broadcast over [batch, head, query, key].
  void add_bias(Value bias);
  void allow_only(Value is_seen);

  /// The position of each key, and that of each query after `offset`[batch] earlier ones.
  Value key_positions() const;
  Value query_positions(Value offset) const;

  /// Without them, by the inverse root of the number of features, and with no cap.
  double scale = 0;
  double cap = 0;

  Value result() const;
  /// What the softmax is taken of, up to a stage: scaled, then capped, then masked.
  Value scores(int64_t stage) const;
  Value value() const { return repeat_heads(op_, value_, query_.size(1)); }

 private:
  Shape score_shape() const { return replaced(query_.shape(), 3, key_.size(2)); }

  const Operation& op_;
  Value query_;
  Value key_;
  Value value_;
  Value bias_;
};

}  // namespace afterglow::onnx
