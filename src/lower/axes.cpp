#include "lower/axes.h"

#include "graph/builders.h"
#include "target/tuning.h"

namespace afterglow::lower {

using namespace graph;

void work_across_memory(Graph& graph) {
  graph.rewrite([](Value node) -> Value {
    if (!works_along_an_axis(node) || is_lowered(node) || !node.operand(0).is(Op::Transpose))
      return {};
    const Ints& order = node.operand(0)->attributes.axes;
    const Value x = node.operand(0).operand(0);
    // A short stride costs a row's loads less than so few lanes would.
    if (high_estimate(numel(trimmed(x.shape(), order.back() + 1, 0))) <=
        tuning::kMostShuffledStride)
      return {};
    return transpose(
        node.graph().add(node->op, replaced(node->operands, 0, x), {.axes = {order.back()}}),
        order);
  });
}

}  // namespace afterglow::lower
