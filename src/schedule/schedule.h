// From a graph to kernels for one target.
#pragma once

#include <string>
#include <vector>

#include "base/machine_code.h"
#include "graph/graph.h"
#include "loops/ir.h"
#include "target/target.h"

namespace afterglow::schedule {

struct Step {
  loops::Kernel kernel;
  /// The kernel's first buffer holds `result`, and the others `reads`.
  graph::Value result;
  std::vector<graph::Value> reads;
  /// Which output of the graph the first buffer is, if any. A step that reads its own result is a
  /// copy for an output that is an input, a constant or an earlier output.
  std::optional<size_t> output;
  std::vector<Fault> faults;

  // For people.
  std::string kind;
  std::string decisions;
  std::vector<graph::Value> members;
};

/// The steps in running order. Needs a simplified graph with packed weights.
std::vector<Step> make_steps(const graph::Graph& graph, const Target& target);

/// The panel that suits the register tiles for a product with `columns` columns.
int64_t panel_width(const Target& target, DType dtype, const Expr& columns);

/// For a plain 3x3 convolution, the points along each axis with which Winograd's method should be
/// quickest, or none if the direct method should be. That would read `weights` of this type, and
/// take `interleave` of them in each step.
Ints winograd_points(const Target& target, graph::Value convolution, DType weights,
                     int64_t interleave);

}  // namespace afterglow::schedule
