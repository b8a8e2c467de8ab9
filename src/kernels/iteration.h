// The loop shapes that generators share. Each deals with remainders and with symbolic extents.
#pragma once

#include <functional>
#include <span>

#include "base/shape.h"
#include "loops/builder.h"

namespace afterglow::kernels {

/// Neighbouring positions along one axis, one in each lane.
struct Lanes {
  Expr position;
  loops::Mask mask;
};

/// Covers `extent` with tiles: `body(start, size)`.
void for_each_tile(loops::Builder& b, const Expr& extent, int64_t size,
                   const std::function<void(const Expr& start, int64_t size)>& body);

/// Covers only what whole tiles leave: by one smaller tile, or if that is symbolic by tiles of 2
/// and 1.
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

/// Shares the indices of `shape` among tasks, each worth handing to a thread. `cost` is the work
/// for one index, in elements.
void parallel_for_each(loops::Builder& b, const Shape& shape, const Expr& cost,
                       const std::function<void(const Index&)>& body);

/// Likewise, with the last axis in vectors. `cost` is the work for one element.
void parallel_for_each_vector(loops::Builder& b, const Shape& shape, int width, const Expr& cost,
                              const std::function<void(const Index&, const loops::Mask&)>& body);

}  // namespace afterglow::kernels
