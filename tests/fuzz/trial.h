// What the fuzzers do with a graph that they have got out of a file.
#pragma once

#include "graph/graph.h"
#include "random.h"

namespace afterglow::test {

/// How far the inputs got.
struct Tally {
  int64_t files = 0;
  int64_t valid = 0;
  int64_t compiled = 0;
  int64_t calls = 0;
};
inline Tally tally;

/// A small graph is interpreted, compiled and run, which may raise an Error but must stay within
/// its buffers.
void compile_and_run(const graph::Graph& graph, Random& random);

}  // namespace afterglow::test
