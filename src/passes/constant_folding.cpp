#include <algorithm>

#include "base/error.h"
#include "interpreter/interpreter.h"
#include "passes/passes.h"

namespace afterglow::passes {
namespace {

using graph::Op;
using graph::Value;

bool is_static(Value node) {
  return std::ranges::all_of(joined(node.shape(), node->attributes.starts), &Expr::is_constant);
}

bool is_known(Value value) {
  return value.is(Op::Constant) ||
         (value.is(Op::Broadcast) && is_static(value) && value.operand(0).is(Op::Constant));
}

Array known_value(Value value) {
  if (value.is(Op::Constant)) return value->data;
  return value.operand(0)->data.broadcast_to(to_ints(value.shape()));
}

bool is_large(Value value) { return !graph::is_small(value.type()); }

/// Kernels can read a matrix of weights as it is.
bool widens_matrix(Value node) {
  if (!node.is(Op::Convert) || size_of(node.dtype()) != 4) return false;
  const DType from = node.operand(0).dtype();
  return (is_half(from) || is_byte(from)) && std::ranges::count(node.shape(), 1) + 2 <= node.rank();
}

Value fold(Value node) {
  if (category(node->op) == graph::Category::Source || node.is(Op::Broadcast)) return {};
  if (node->known != graph::Known::WhenCompiled || !std::ranges::all_of(node->operands, is_known))
    return {};
  if (widens_matrix(node) || is_large(node) || std::ranges::any_of(node->operands, is_large))
    return {};
  std::vector<Array> operands(node->operands.size());
  std::ranges::transform(node->operands, operands.begin(), known_value);
  try {
    return node.graph().add_constant(interpreter::evaluate(node, operands));
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

void fold_constants(graph::Graph& graph) { graph.rewrite(fold); }

}  // namespace afterglow::passes
