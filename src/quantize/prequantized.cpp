#include "quantize/prequantized.h"

#include <algorithm>

#include "quantize/conversions.h"

namespace afterglow::quantize {
namespace {

using namespace graph;

/// Whether the zero is known to be a level itself. Otherwise integer sums could overflow where the
/// graph's floats do not.
bool is_bounded(const Levels& x) {
  if (!x.zero_point) return true;
  const DType dtype = x.levels.dtype();
  Value zero = x.zero_point;
  while (zero.dtype() != dtype && (zero.is(Op::Convert) || is_view(zero))) zero = zero.operand(0);
  if (zero.dtype() == dtype) return true;
  return zero.is(Op::Constant) &&
         std::ranges::all_of(zero->data.values<double>(), [&](double value) {
           return Scalar::lowest(dtype).to_double() <= value &&
                  value <= Scalar::highest(dtype).to_double();
         });
}

Value match(Value node) {
  if (!is_product(node) || node.dtype() != DType::F32) return {};
  const std::optional<Levels> weight = as_levels(node.operand(1));
  if (!weight || !weight->scale) return {};
  const std::optional<Levels> x = as_levels(node.operand(0));
  if (x && is_bounded(*x) && is_bounded(*weight) && can_multiply(node, *x, *weight))
    return multiply(node, *x, *weight);

  const bool reads_as_is =
      node.is(Op::MatMul) && weight->levels.dtype() == DType::I8 && !weight->zero_point;
  if (!reads_as_is || !can_multiply(node, {node.operand(0)}, *weight)) return {};
  return matmul(node.operand(0), weight->centred(DType::F32)) * weight->scale;
}

}  // namespace

void match_quantized_products(Graph& graph) { graph.rewrite(match); }

}  // namespace afterglow::quantize
