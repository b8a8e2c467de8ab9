#include "passes/narrow.h"
#include "passes/passes.h"

namespace afterglow::passes {
namespace {

using namespace graph;

Value match(Value node) {
  if (!is_product(node) || node.dtype() != DType::F32) return {};
  const std::optional<Levels> weight = as_levels(node.operand(1));
  if (!weight || !weight->scale) return {};
  const std::optional<Levels> x = as_levels(node.operand(0));
  if (x && can_multiply(node, *x, *weight)) return multiply(node, *x, *weight);

  const bool reads_as_is =
      node.is(Op::MatMul) && weight->levels.dtype() == DType::I8 && !weight->zero;
  if (!reads_as_is || !can_multiply(node, {node.operand(0)}, *weight)) return {};
  return matmul(node.operand(0), weight->centred(DType::F32)) * weight->scale;
}

}  // namespace

void match_quantized_products(Graph& graph) { graph.rewrite(match); }

}  // namespace afterglow::passes
