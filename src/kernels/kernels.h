// From a group of nodes to its loops for one target.
#pragma once

#include "kernels/emitter.h"
#include "target/target.h"

namespace afterglow::kernels {

/// From the shapes and the target alone.
Plan choose_plan(const Group& group, const Target& target);

/// Statements that all the tiles need go into the emitter's frame at once.
Tilings tile(Emitter& emitter);

/// The panel that suits the register tiles for a product with `columns` columns.
int64_t panel_width(const Target& target, DType dtype, const Expr& columns);

/// For a plain 3x3 convolution, the points along each axis with which Winograd's method should be
/// quickest, or none if the direct method should be. That would read `weights` of this type, and
/// take `interleave` of them in each step. The batch is taken to have so many `images`.
Ints winograd_points(const Target& target, graph::Value convolution, DType weights,
                     int64_t interleave, int64_t images);

}  // namespace afterglow::kernels
