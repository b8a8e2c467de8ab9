// One graph, ready to run.
#pragma once

#include <memory>
#include <vector>

#include "runtime/executable.h"
#include "runtime/report.h"

namespace afterglow::graph {
class CompactGraph;  // the runtime only holds on to it
}

namespace afterglow::runtime {

struct Compiled {
  /// Takes the graph's inputs, and then the outputs of `preparation` if there is one.
  std::shared_ptr<const Executable> executable;
  Report report;
  /// The work that depends only on the graph's weights. Null if there is none.
  std::shared_ptr<const Executable> preparation;
  /// Which of the graph's inputs it takes.
  std::vector<size_t> prepared_from;
  /// A graph that computes the same on any target, and shares the executable's weights. Null unless
  /// it was asked for, and if the work on constants fails.
  std::shared_ptr<const graph::CompactGraph> portable;
};

}  // namespace afterglow::runtime
