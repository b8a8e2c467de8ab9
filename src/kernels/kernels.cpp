#include "kernels/kernels.h"

#include "base/error.h"
#include "kernels/generators.h"

namespace afterglow::kernels {
namespace {

using graph::Op;

struct Generator {
  Tilings (*tile)(Emitter&);
  Plan (*plan)(graph::Value, const Target&) = nullptr;
};

Generator generator_for(graph::Value anchor) {
  if (!anchor) return {tile_pointwise};
  switch (anchor->op) {
    case Op::Concat: return {tile_concat};
    case Op::Scatter:
    case Op::ScatterAdd:
    case Op::ScatterMul:
    case Op::ScatterMax:
    case Op::ScatterMin: return {tile_scatter};
    case Op::SampleSum: return {tile_sample_sum};
    case Op::CumulativeSum:
    case Op::CumulativeProd:
    case Op::CumulativeMax: return {tile_scan};
    case Op::ArgSort: return {tile_argsort};
    case Op::ReduceSum:
    case Op::ReduceProd:
    case Op::ReduceMax:
    case Op::ReduceMin: return {tile_reduction};
    case Op::Softmax: return {tile_softmax};
    case Op::Normalize: return {tile_normalize};
    case Op::RowScales: return {tile_row_scales};
    case Op::MaxPool:
    case Op::SumPool:
    case Op::DepthwiseConv: return {tile_window, plan_window};
    case Op::PackedConv: return {tile_convolution, plan_product};
    case Op::WinogradConv: return {tile_winograd, plan_winograd};
    case Op::PackedMatMul:
    case Op::PackedInt4MatMul:
    case Op::BlockMatMul: return {tile_matmul, plan_product};
    case Op::QuantizeBlocks: return {tile_quantize_blocks};
    case Op::Attention: return {tile_attention, plan_attention};
    case Op::PartialAttention: return {tile_partial_attention};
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

Plan choose_plan(const Group& group, const Target& target) {
  const auto choose = generator_for(group.anchor).plan;
  return choose == nullptr ? Plan() : choose(group.anchor, target);
}

Tilings tile(Emitter& emitter) { return generator_for(emitter.anchor()).tile(emitter); }

}  // namespace afterglow::kernels
