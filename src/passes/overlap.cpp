#include "graph/builders.h"
#include "passes/passes.h"

namespace afterglow::passes {

void assume_no_overlap(graph::Graph& graph) {
  graph.rewrite([&](graph::Value node) -> graph::Value {
    if (node.is(graph::Op::Publish)) return scalar(graph, node.dtype(), 0);  // which nothing uses
    return node.is(graph::Op::Reread) ? node.operand(0) : graph::Value();
  });
}

}  // namespace afterglow::passes
