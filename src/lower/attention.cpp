#include "lower/attention.h"

#include "graph/attention.h"
#include "graph/builders.h"
#include "target/tuning.h"

namespace afterglow::lower {

using namespace graph;

static Value split(Value node) {
  if (!node.is(Op::Attention)) return {};
  const auto given = Attention::of(node);
  const Expr& keys = given.key.size(-2);
  if (!always_le(node.size(-2), tuning::kFewQueries) || always_le(keys, tuning::kFewKeys) ||
      given.query.dtype() != node.dtype())
    return {};

  const Value parts = given.add(Op::PartialAttention, {.columns = tuning::kKeysPerRun});
  const int64_t runs = node.rank() - 2;
  const int64_t last = node.rank();
  const Expr& features = node.size(-1);
  const Value largest = slice(parts, last, features + 1, 1);
  const Value overall = reduce(Op::ReduceMax, largest, {runs});
  const Value weights =
      exp(largest - select(equal(overall, Scalar::lowest(node.dtype())), 0, overall));
  const Value sums =
      remove_axes(sum(slice(parts, last, 0, features + 1) * weights, {runs}), {runs});
  const Value total = slice(sums, last - 1, features, 1);
  // Without keys there is no weight at all, not even a NaN.
  const Value masked =
      always_lt(0, keys) ? given.masked
                         : select(size_value(node.graph(), DType::I64, keys) > 0, given.masked, 0);
  return slice(sums, last - 1, 0, features) * select(equal(total, 0), masked, 1 / total);
}

void split_attention(Graph& graph) { graph.rewrite(split); }

}  // namespace afterglow::lower
