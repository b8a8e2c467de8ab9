#include "graph/products.h"

#include "graph/builders.h"

namespace afterglow::graph {

Value below_views(Value x) {
  while (is_view(x)) x = x.operand(0);
  return x;
}

bool is_widened(Value x) {
  x = below_views(x);
  if (!x.is(Op::Convert) || x.dtype() != DType::F32) return false;
  return is_half(x.operand(0).dtype()) || x.operand(0).dtype() == DType::I8;
}

Value before_widening(Value x) {
  if (!is_widened(x)) return {};
  return is_view(x) ? with_operands(x, {before_widening(x.operand(0))}) : x.operand(0);
}

bool is_depthwise(Value product) {
  return product.is(Op::Conv) && product.operand(1).size(1) == 1 &&
         product.operand(0).size(-1) != 1;
}

std::optional<PickedMatrices> as_picked_matrices(Value x) {
  const Value picked = below_reshapes(x);
  if (!picked.is(Op::Gather) || picked->operands.size() != 2 || x.rank() < 3) return std::nullopt;
  const Value all = picked.operand(0);
  if (all->known == Known::WhenCalled || picked->known != Known::WhenCalled ||
      trimmed(all.shape(), 1, 0) != trimmed(x.shape(), x.rank() - 2, 0))
    return std::nullopt;
  return PickedMatrices{all, reshape(picked.operand(1), trimmed(x.shape(), 0, 2))};
}

Ints summed_axes(Value product) {
  const int64_t rank = product.operand(1).rank();
  return product.is(Op::Conv) ? axis_range(1, rank) : Ints{rank - 2};
}

Value by_column(Value product, Value of_weight) {
  if (product.is(Op::MatMul) || of_weight.rank() == 0) return of_weight;
  return reshape(of_weight, {of_weight.size(0)});
}

}  // namespace afterglow::graph
