// The family of primitives that write updates at indices.
#pragma once

#include "graph/op.h"

namespace afterglow::graph {

inline bool is_scatter(Op op) {
  return op == Op::Scatter || op == Op::ScatterAdd || op == Op::ScatterMul ||
         op == Op::ScatterMax || op == Op::ScatterMin;
}

}  // namespace afterglow::graph
