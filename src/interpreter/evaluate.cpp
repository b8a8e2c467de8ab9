#include "base/error.h"
#include "base/interrupt.h"
#include "graph/updates.h"
#include "interpreter/interpreter.h"
#include "interpreter/primitives.h"

namespace afterglow::interpreter {

using graph::Op;
using graph::Value;

/// Has `compute` work along the last axis, whichever the node's is.
static Array along_axis(const Evaluation& call, Array (*compute)(const Evaluation&)) {
  Ints order = axis_range(0, call.node.rank());
  std::swap(order[axis_of(call.node)], order.back());
  std::vector<Array> operands(call.in.begin(), call.in.end());
  operands[0] = operands[0].transposed(order);
  return compute({call.node, operands, call.sizes, pick(call.shape, order)}).transposed(order);
}

Array evaluate(Value node, std::span<const Array> operands, const Sizes& sizes) {
  check_interrupt();
  const Evaluation call{node, operands, sizes, sizes(node.shape())};
  const graph::Attributes& attributes = node->attributes;
  const bool has_updates = graph::is_scatter(node->op) && operands[1].numel() > 0;  // to refuse
  if (numel(to_shape(call.shape)) == 0 && !has_updates) return {node.dtype(), call.shape};
  switch (node->op) {
    case Op::Constant:
    case Op::Deferred: return contents(node);
    case Op::Iota: return iota(call);
    case Op::Map: return map(call);
    case Op::Convert: return convert(call);
    case Op::Reshape: return operands[0].reshaped(call.shape);
    case Op::Transpose: return operands[0].transposed(attributes.axes);
    case Op::Broadcast: return operands[0].broadcast_to(call.shape);
    case Op::Slice:
      return operands[0].sliced(sizes(attributes.starts), attributes.steps, call.shape);
    case Op::Pad: return pad(call);
    case Op::Concat: return concat(call);
    case Op::Gather: return gather(call);
    case Op::Update:
    case Op::Scatter:
    case Op::ScatterAdd:
    case Op::ScatterMul:
    case Op::ScatterMax:
    case Op::ScatterMin: return update(call);
    case Op::SampleSum: return sample_sum(call);
    case Op::CumulativeSum:
    case Op::CumulativeProd:
    case Op::CumulativeMax: return along_axis(call, scan);
    case Op::ArgSort: return argsort(call);
    case Op::ReduceSum:
    case Op::ReduceProd:
    case Op::ReduceMax:
    case Op::ReduceMin: return reduce(call);
    case Op::Softmax: return along_axis(call, softmax);
    case Op::Normalize: return along_axis(call, normalize);
    case Op::RowScales: return row_scales(call);
    case Op::MaxPool:
    case Op::SumPool: return pool(call);
    case Op::Conv:
    case Op::DepthwiseConv:
    case Op::PackedConv:
    case Op::WinogradConv: return convolve(call);
    case Op::MatMul:
    case Op::PackedMatMul:
    case Op::Int4MatMul:
    case Op::PackedInt4MatMul: return matmul(call);
    case Op::QuantizeBlocks: return quantize_blocks(call);
    case Op::BlockMatMul: return block_matmul(call);
    case Op::Attention: return attention(call);
    case Op::PartialAttention: return partial_attention(call);
    case Op::Input:
    case Op::Loop:
    case Op::Carried:
    case Op::Capture:
    case Op::EndLoop:
    case Op::Result:
    case Op::Bind:
    case Op::Publish:
    case Op::Reread: break;
  }
  unreachable("the node computes something");
}

}  // namespace afterglow::interpreter
