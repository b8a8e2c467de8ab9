#include <algorithm>

#include "graph/updates.h"
#include "passes/rules.h"

namespace afterglow::passes {

using namespace graph;

/// Whether each element is its own position along the last axis.
static bool counts_along_rows(Value index) {
  const Value row = index.is(Op::Broadcast) ? index.operand(0) : index;
  const Value counter = below_reshapes(row);
  return counter.is(Op::Iota) && counter->attributes.starts[0] == 0 &&
         counter.size(0) == index.size(-1) && row.size(-1) == index.size(-1);
}

Value index_whole_rows(Value node) {
  if (!node.is(Op::Gather) && !(is_scatter(node->op) && node->attributes == Attributes()))
    return {};
  const int64_t first = node.is(Op::Gather) ? 1 : 2;
  const int64_t others = std::ssize(node->operands) - first - 1;
  const Value last = node->operands.back();
  if (others == 0 || last.rank() == 0 || last.size(-1) != node.operand(0).size(others) ||
      !counts_along_rows(last))
    return {};
  std::vector<Value> operands = trimmed(node->operands, 0, 1);
  const auto is_same_along_rows = [](Value index) {
    return index.is(Op::Broadcast) && index.operand(0).size(-1) == 1;
  };
  if (!std::ranges::all_of(std::span(operands).last(others), is_same_along_rows)) return {};
  for (Value& index : std::span(operands).last(others))
    index =
        broadcast(remove_axes(index.operand(0), {last.rank() - 1}), trimmed(last.shape(), 0, 1));
  return with_operands(node, std::move(operands));
}

}  // namespace afterglow::passes
