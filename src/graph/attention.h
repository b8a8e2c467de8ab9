// The operands of Attention by name.
#pragma once

#include "graph/graph.h"

namespace afterglow::graph {

struct Attention {
  static Attention of(Value node);
  Value add(Op op = Op::Attention, Attributes attributes = {}) const;

  Value query;
  Value key;
  Value value;
  Value scale;
  /// The weights of a query whose scores are all -inf: 0 or NaN.
  Value masked;

  // These may be null, and they broadcast.
  /// [batch..., key, query], which is added to the scores.
  Value bias;
  /// Before that, a score becomes cap * tanh(score / cap).
  Value cap;
  /// i64[batch..., query]. A query sees only the keys from `first` to before `end`.
  Value first;
  Value end;
};

/// Swaps the last two axes, as between the bias and the scores.
Value transposed(Value matrices);

}  // namespace afterglow::graph
