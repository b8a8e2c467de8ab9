// The kernel generators. Each writes the tiles of one family of anchors, and one that has a choice
// of schedules also picks a plan.
#pragma once

#include "kernels/emitter.h"

namespace afterglow::kernels {

/// For a group without an anchor.
Tilings tile_pointwise(Emitter& e);
Tilings tile_concat(Emitter& e);

/// Whether strips, which take one row at a time, would fold the terms in the same order.
bool reduces_alike_by_rows(const Group& group, const Target& target);
Tilings tile_reduction(Emitter& e);
Tilings tile_softmax(Emitter& e);
Tilings tile_normalize(Emitter& e);
Tilings tile_row_scales(Emitter& e);
Tilings tile_scan(Emitter& e);

/// Pools and depthwise convolutions, in which channels do not mix.
Plan plan_window(graph::Value node, const Target& target);
Tilings tile_window(Emitter& e);

Tilings tile_scatter(Emitter& e);
Tilings tile_argsort(Emitter& e);
Tilings tile_sample_sum(Emitter& e);

Plan plan_product(graph::Value node, const Target& target);
Tilings tile_matmul(Emitter& e);
Tilings tile_convolution(Emitter& e);
Tilings tile_quantize_blocks(Emitter& e);

Plan plan_winograd(graph::Value node, const Target& target);
Tilings tile_winograd(Emitter& e);

Plan plan_attention(graph::Value node, const Target& target);
Tilings tile_attention(Emitter& e);
Tilings tile_partial_attention(Emitter& e);

}  // namespace afterglow::kernels
