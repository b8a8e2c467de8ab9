// The loop shapes that generators share. Each deals with remainders and with symbolic extents.
#pragma once

#include <functional>
#include <span>

#include "kernels/plan.h"
#include "loops/builder.h"

namespace afterglow::kernels {

/// Neighbouring positions along one axis, one in each lane.
struct Lanes {
  Expr position;
  loops::Mask mask;
};

/// The size of the equal parts, at most `most` each, that `total` is best cut into.
int64_t even_share(int64_t total, int64_t most);

/// Part `number`, when `total` is cut into `parts` whose sizes differ by at most 1.
Span part_of(loops::Builder& b, const Expr& total, const Expr& parts, const Expr& number);
/// Its positions, which are below `extent`.
void for_each_in(loops::Builder& b, const Span& span, const Expr& extent,
                 const loops::Builder::Body& body);

/// Covers `extent` with tiles: `body(start, size)`.
void for_each_tile(loops::Builder& b, const Expr& extent, int64_t size,
                   const std::function<void(const Expr& start, int64_t size)>& body);

/// Covers only what whole tiles leave: by one smaller tile, or if that is symbolic by tiles of 4,
/// 2 and 1.
void for_each_remainder(loops::Builder& b, const Expr& extent, int64_t size,
                        const std::function<void(const Expr& start, int64_t size)>& body);

/// Covers `extent` with vectors, up to `most` at a time. The last may be masked.
void for_each_vectors(loops::Builder& b, const Expr& extent, int width, int64_t most,
                      const std::function<void(std::span<const Lanes>)>& body);
void for_each_vector(loops::Builder& b, const Expr& extent, int width,
                     const std::function<void(const Lanes&)>& body);

/// The vector at `start`, masked if it may reach past `extent`.
Lanes vector_at(loops::Builder& b, const Expr& start, const Expr& extent, int width);

/// The positions below `extent` in the `number`th group of `size`.
void for_each_in_group(loops::Builder& b, const Expr& extent, int64_t size, const Expr& number,
                       const loops::Builder::Body& body);

/// One loop for each axis.
void for_each_index(loops::Builder& b, const Shape& shape,
                    const std::function<void(const Index&)>& body);

/// A tile for each index of `rows`, or for those in a strip of them.
Tiling tile_rows(const Shape& rows, const std::optional<Span>& strip, Expr cost,
                 std::function<void(const Index&)> body);

/// Covers `shape` with vectors along its last axis, up to `most` at a time. A long row is cut into
/// several tiles. `cost` is the work for one element.
Tiling tile_vectors(loops::Builder& b, const Shape& shape, int width, int64_t most,
                    const Expr& cost,
                    const std::function<void(const Index& row, std::span<const Lanes>)>& body);

}  // namespace afterglow::kernels
