#include "quantize/prequantized.h"

#include "quantize/conversions.h"

namespace afterglow::quantize {
namespace {

using namespace graph;

Value match(Value node) {
  if (!is_product(node) || node.dtype() != DType::F32) return {};
  const std::optional<Levels> weight = as_levels(node.operand(1));
  if (!weight || !weight->scale) return {};
  const std::optional<Levels> x = as_levels(node.operand(0));
  // With any other zero, integer sums could overflow where the graph's floats do not.
  if (x && x->has_level_as_zero() && weight->has_level_as_zero() && can_multiply(node, *x, *weight))
    return multiply(node, *x, *weight);

  const bool reads_as_is =
      node.is(Op::MatMul) && weight->levels.dtype() == DType::I8 && !weight->zero_point;
  if (!reads_as_is || !can_multiply(node, {node.operand(0)}, *weight)) return {};
  return matmul(node.operand(0), weight->centred(DType::F32)) * weight->scale;
}

}  // namespace

void match_quantized_products(Graph& graph) { graph.rewrite(match); }

}  // namespace afterglow::quantize
