// The kernel generators. Each writes the loops for one family of anchors.
#pragma once

#include "kernels/emitter.h"

namespace afterglow::kernels {

/// For a group without an anchor.
void emit_pointwise(Emitter& e);
void emit_concat(Emitter& e);

void emit_reduction(Emitter& e);
void emit_softmax(Emitter& e);
void emit_normalize(Emitter& e);
void emit_row_scales(Emitter& e);

/// Pools and depthwise convolutions, in which channels do not mix.
void emit_window(Emitter& e);

void emit_scatter(Emitter& e);
void emit_scan(Emitter& e);
void emit_argsort(Emitter& e);
void emit_sample_sum(Emitter& e);

void emit_matmul(Emitter& e);
void emit_convolution(Emitter& e);
void emit_winograd(Emitter& e);
void emit_quantize_blocks(Emitter& e);

void emit_attention(Emitter& e);
void emit_partial_attention(Emitter& e);

}  // namespace afterglow::kernels
