// A schedule as data. A generator chooses a plan, gives the grid of tiles that follows from it, and
// writes one tile. What loops over the tiles is up to `schedule`.
#pragma once

#include <functional>
#include <vector>

#include "base/shape.h"

namespace afterglow::kernels {

/// No choice here changes a bit of the result. A field is 0 where a generator has no such choice.
struct Plan {
  /// The most rows that are in registers at once.
  int64_t tile_rows = 0;
  /// The most rows and columns in one tile of the grid.
  int64_t block_rows = 0;
  int64_t block_columns = 0;
  /// Smaller blocks are taken to give the threads so many tiles.
  int64_t fewest_tiles = 0;

  bool operator==(const Plan&) const = default;
};

/// Tiles that may be computed in any order, by any thread.
struct Tiling {
  Shape grid;
  /// The work of one, in elements.
  Expr cost;
  std::function<void(const Index& tile)> emit;
};

/// Together they cover a result. Most generators give one.
using Tilings = std::vector<Tiling>;

/// Some consecutive positions.
struct Span {
  Expr first;
  Expr count;

  Expr end() const { return first + count; }
};

}  // namespace afterglow::kernels
