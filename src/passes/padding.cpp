#include <cmath>

#include "graph/builders.h"
#include "passes/passes.h"

namespace afterglow::passes {

using namespace graph;

void fold_padding(Graph& graph) {
  graph.rewrite([](Value node) -> Value {
    if (!node.is(Op::Conv) && !node.is(Op::SumPool) && !node.is(Op::MaxPool)) return {};
    const Value padded = node.operand(0);
    if (!padded.is(Op::Pad) || padded->uses > 1 || !is_float(node.dtype())) return {};
    const Value x = padded.operand(0);
    const std::optional<Scalar> fill = as_scalar(padded.operand(1));
    const double skipped = node.is(Op::MaxPool) ? -INFINITY : 0;
    if (!fill || fill->to_double() != skipped || x.size(0) != padded.size(0) ||
        x.size(-1) != padded.size(-1))
      return {};
    Attributes attributes = node->attributes;
    for (size_t axis = 0; axis < attributes.starts.size(); ++axis) {
      const Expr& before = padded->attributes.starts[axis + 1];
      if (!always_le(0, before) ||
          !always_le(before + x.shape()[axis + 1], padded.shape()[axis + 1]))
        return {};
      attributes.starts[axis] += before;
    }
    return node.graph().add(node->op, replaced(node->operands, 0, x), std::move(attributes));
  });
}

}  // namespace afterglow::passes
