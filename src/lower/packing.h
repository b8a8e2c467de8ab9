// Lays out the operands of products as kernels read them.
#pragma once

#include <functional>

#include "graph/graph.h"
#include "target/target.h"

namespace afterglow::lower {

/// The target, and what packing leaves to its kernels.
struct Packer {
  const Target* target;
  /// How many of a product's columns one panel holds.
  std::function<int64_t(DType dtype, const Expr& columns)> panel_width;
  /// For a plain 3x3 convolution, Winograd's points along each axis, or none for the direct method,
  /// which would read such `weights`, in a batch of so many images.
  std::function<Ints(graph::Value convolution, DType weights, int64_t interleave, int64_t images)>
      winograd_points;
};

/// Replaces every product by the form that kernels read, which takes narrow operands as they are
/// stored. The packing is made of ordinary nodes: folding does it once for a weight, and a copy
/// kernel does it for anything else. Products of constants may be for another CPU: the compiler's.
void pack_weights(graph::Graph& graph, const Packer& for_calls, const Packer& for_constants);

}  // namespace afterglow::lower
