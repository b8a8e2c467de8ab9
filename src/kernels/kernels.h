// From a group of nodes to its loops for one target.
#pragma once

#include <string>
#include <vector>

#include "base/machine_code.h"
#include "kernels/group.h"
#include "loops/ir.h"
#include "target/target.h"

namespace afterglow::kernels {

struct Generated {
  loops::Kernel kernel;
  /// The kernel's first buffer holds `result`, and the others `reads`. For an update, the first
  /// must hold the old data when the kernel starts.
  graph::Value result;
  std::vector<graph::Value> reads;
  std::vector<Fault> faults;

  // For people.
  std::string kind;
  std::string decisions;
  std::vector<graph::Value> members;
};

Generated generate(const Group& group, const Target& target);

/// The panel that suits the register tiles for a product with `columns` columns.
int64_t panel_width(const Target& target, DType dtype, const Expr& columns);

/// For a plain 3x3 convolution, the points along each axis with which Winograd's method should be
/// quickest, or none if the direct method should be. That would read `weights` of this type, and
/// take `interleave` of them in each step.
Ints winograd_points(const Target& target, graph::Value convolution, DType weights,
                     int64_t interleave);

}  // namespace afterglow::kernels
