// A node has the first five operands, those and the bias, or all nine. Then a constant of rank 0
// stands for each that is absent.
#include "graph/attention.h"

#include "graph/builders.h"

namespace afterglow::graph {

Attention Attention::of(Value node) {
  const auto optional = [&](size_t position, int64_t absent) {
    if (position >= node->operands.size()) return Value();
    const Value x = node.operand(position);
    const std::optional<Scalar> number = x.rank() == 0 ? as_scalar(x) : std::nullopt;
    return number && number->to_double() == static_cast<double>(absent) ? Value() : x;
  };
  return {node.operand(0), node.operand(1), node.operand(2),
          node.operand(3), node.operand(4), optional(5, 0),
          optional(6, 0),  optional(7, 0),  optional(8, Range::kInfinity)};
}

Value Attention::add(Op op, Attributes attributes) const {
  Graph& graph = query.graph();
  std::vector<Value> operands{query, key, value, scale, masked};
  const auto push = [&](Value x, DType dtype, int64_t absent) {
    operands.push_back(x ? x : scalar(graph, dtype, absent));
  };
  if (cap || first || end) {
    push(bias, scale.dtype(), 0);
    push(cap, scale.dtype(), 0);
    push(first, DType::I64, 0);
    push(end, DType::I64, Range::kInfinity);
  } else if (bias) {
    operands.push_back(bias);
  }
  return graph.add(op, std::move(operands), std::move(attributes));
}

Value transposed(Value matrices) {
  return swap_axes(matrices, matrices.rank() - 2, matrices.rank() - 1);
}

}  // namespace afterglow::graph
