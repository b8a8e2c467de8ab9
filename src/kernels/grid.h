// Cuts a product into blocks for any number of threads. The counts are expressions in its sizes, so
// code for varying sizes takes the blocks in each call that fixed sizes would get.
#pragma once

#include "base/expr.h"
#include "target/target.h"

namespace afterglow::kernels {

/// How many tiles a grid should have, so that threads which start late still get a share.
int64_t fewest_tiles(const Target& target);

struct ProductGrid {
  /// One of its two axes, in units that are not cut.
  struct Axis {
    Expr units;
    int64_t most;  // in a block
  };

  /// Blocks get narrower, and then lower, until `copies` of the grid have `wanted` of them.
  ProductGrid(const Axis& rows, const Axis& columns, const Expr& copies, int64_t wanted,
              int64_t threads);

  // How many blocks there are.
  Expr down;
  Expr across;
};

}  // namespace afterglow::kernels
