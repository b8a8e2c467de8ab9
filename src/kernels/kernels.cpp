#include "kernels/kernels.h"

#include "base/error.h"
#include "kernels/generators.h"

namespace afterglow::kernels {
namespace {

using graph::Op;

auto generator_for(graph::Value anchor) {
  if (!anchor) return emit_pointwise;
  switch (anchor->op) {
    case Op::Concat: return emit_concat;
    case Op::Scatter:
    case Op::ScatterAdd:
    case Op::ScatterMul:
    case Op::ScatterMax:
    case Op::ScatterMin: return emit_scatter;
    case Op::SampleSum: return emit_sample_sum;
    case Op::CumulativeSum:
    case Op::CumulativeProd:
    case Op::CumulativeMax: return emit_scan;
    case Op::ArgSort: return emit_argsort;
    case Op::ReduceSum:
    case Op::ReduceProd:
    case Op::ReduceMax:
    case Op::ReduceMin: return emit_reduction;
    case Op::Softmax: return emit_softmax;
    case Op::Normalize: return emit_normalize;
    case Op::RowScales: return emit_row_scales;
    case Op::MaxPool:
    case Op::SumPool:
    case Op::DepthwiseConv: return emit_window;
    case Op::PackedConv: return emit_convolution;
    case Op::WinogradConv: return emit_winograd;
    case Op::PackedMatMul:
    case Op::PackedInt4MatMul:
    case Op::BlockMatMul: return emit_matmul;
    case Op::QuantizeBlocks: return emit_quantize_blocks;
    case Op::Attention: return emit_attention;
    case Op::PartialAttention: return emit_partial_attention;
    case Op::Conv:
    case Op::MatMul:
    case Op::Int4MatMul: unreachable("weights are packed before scheduling");
    case Op::Input:
    case Op::Constant:
    case Op::Deferred:
    case Op::Iota:
    case Op::Map:
    case Op::Convert:
    case Op::Reshape:
    case Op::Transpose:
    case Op::Broadcast:
    case Op::Slice:
    case Op::Pad:
    case Op::Gather:
    case Op::Update:
    case Op::Loop:
    case Op::Carried:
    case Op::Capture:
    case Op::EndLoop:
    case Op::Result:
    case Op::Bind:
    case Op::Publish:
    case Op::Reread: break;
  }
  unreachable("an anchor has a generator");
}

}  // namespace

Generated generate(const Group& group, const Target& target) {
  Emitter emitter(group, target);
  generator_for(group.anchor)(emitter);
  return std::move(emitter).take_kernel();
}

}  // namespace afterglow::kernels
