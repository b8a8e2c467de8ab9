#include "lower/unpacked_products.h"

#include "graph/attention.h"
#include "graph/builders.h"
#include "graph/products.h"
#include "target/tuning.h"

namespace afterglow::lower {

using namespace graph;

namespace {

bool lies_by_columns(Value matrix) {
  while (matrix.is(Op::Convert) || (matrix.is(Op::Reshape) && matrix.operand(0).rank() > 0 &&
                                    matrix.operand(0).size(-1) == matrix.size(-1)))
    matrix = matrix.operand(0);
  return matrix.is(Op::Transpose) && matrix->attributes.axes.back() != matrix.rank() - 1;
}

/// Padding one column to a panel takes many times its memory, which counts if it is long.
bool has_one_costly_column(Value product) {
  const Value a = product.operand(0);
  const bool is_input = product.operand(1)->known == Known::WhenCalled;
  return product.size(-1) == 1 &&
         !always_le(a.size(-1), is_input ? tuning::kFewestTermsFolded : tuning::kMostTermsPadded);
}

Value without_packing(Value node) {
  if (!node.is(Op::MatMul) || !is_float(node.dtype())) return {};
  const auto [a, b] = std::pair(node.operand(0), node.operand(1));
  const int64_t last = node.rank() - 1;
  if (has_one_costly_column(node)) return sum(a * transposed(b), {last});
  if (b->known != Known::WhenCalled || as_picked_matrices(b)) return {};
  const Expr rows = numel(node.shape()) == 0 || numel(trimmed(b.shape(), 0, 2)) != 1
                        ? a.size(-2)
                        : numel(trimmed(a.shape(), 0, 1));
  if (rows == 1) return sum(transposed(a) * b, {last - 1});
  const int64_t few =
      std::min({tuning::kMostRowsSwapped, estimate(a.size(-1)) / 2, estimate(b.size(-1)) / 4});
  // A product that is estimated to be empty would be swapped back and forth.
  if (!lies_by_columns(b) || std::max<int64_t>(estimate(rows), 1) > few) return {};
  return transposed(node.graph().add(Op::MatMul, {transposed(b), transposed(a)}, node->attributes));
}

}  // namespace

void avoid_packing(Graph& graph) { graph.rewrite(without_packing); }

}  // namespace afterglow::lower
