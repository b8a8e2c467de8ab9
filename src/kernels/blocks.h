// The inner loop of a product of quantized blocks, whose layout is in graph/blocks.h.
#pragma once

#include "kernels/tile.h"

namespace afterglow::kernels {

/// What a tile multiplies. The pointers are to one matrix each.
struct BlockFactors {
  loops::Pointer rows;
  loops::Pointer levels;
  loops::Pointer scales;
  int64_t blocks;  // along the sum
  int64_t bits;
  Expr first_row;
  Expr first_column;
  /// Runs once for each block, with the start of its levels in each panel of the tile.
  std::function<void(const loops::Pointer&)> also;
};

Tile multiply_blocks(loops::Builder& b, const BlockFactors& factors, int64_t rows, int64_t vectors);

}  // namespace afterglow::kernels
