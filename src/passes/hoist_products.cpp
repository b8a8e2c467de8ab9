#include <algorithm>

#include "graph/builders.h"
#include "graph/scopes.h"
#include "passes/passes.h"

namespace afterglow::passes {
namespace {

using namespace graph;

/// Whether `row` is another part of its operand in each iteration, and the loop takes them all.
bool goes_through_all(Value row, Value loop, const Scopes& scopes) {
  const Attributes& a = row->attributes;
  const Expr& counter = loop->attributes.symbol;
  const Expr& count = loop->attributes.count;
  const Shape& whole = row.operand(0).shape();
  const auto moving =
      std::ranges::find_if(a.starts, [&](const Expr& at) { return at.mentions(counter); });
  const int64_t axis = moving - a.starts.begin();
  return axis < row.rank() - 1 && (*moving == counter || *moving == count - 1 - counter) &&
         whole[axis] == count && a.shape == replaced(whole, axis, 1) &&
         scopes.end_of(loop)->attributes.again == 1;
}

/// Whether `product` multiplies the rows of a tensor from outside its loop by a weight.
bool can_go_ahead(Value product, const Scopes& scopes) {
  if (!product.is(Op::MatMul) || !is_float(product.dtype())) return false;
  const Value weight = product.operand(1);
  const Value row = below_reshapes(product.operand(0));
  const Value loop = scopes.loop_around(product);
  if (!loop || weight->known == Known::WhenCalled || numel(trimmed(weight.shape(), 0, 2)) != 1 ||
      !row.is(Op::Slice) || row.rank() == 0 || row.size(-1) != weight.size(-2) ||
      !goes_through_all(row, loop, scopes))
    return false;
  return row.operand(0).is(Op::Capture) || scopes.loop_around(row.operand(0)) != loop;
}

}  // namespace

void hoist_products(Graph& graph) {
  const std::vector<Value> nodes = graph.nodes();
  if (std::ranges::none_of(nodes, [](Value node) { return node.is(Op::Loop); })) return;
  const Scopes scopes(graph);
  std::unordered_map<Value, Value> loops;
  for (const Value node : nodes) {
    if (can_go_ahead(node, scopes)) loops.emplace(node, scopes.loop_around(node));
  }
  graph.rewrite([&](Value node) -> Value {
    if (!loops.contains(node)) return {};
    const Value row = below_reshapes(node.operand(0));
    Value all = row.operand(0);
    if (all.is(Op::Capture) && all.operand(1) == loops.at(node)) all = all.operand(0);
    const Value matrix = reshape(all, {numel(trimmed(all.shape(), 0, 1)), all.size(-1)});
    const Value weight = reshape(node.operand(1), {all.size(-1), node.size(-1)});
    const Value products = reshape(with_operands(node, {matrix, weight}),
                                   replaced(all.shape(), all.rank() - 1, node.size(-1)));
    Attributes part = row->attributes;
    part.shape.back() = node.size(-1);
    return reshape(graph.add(Op::Slice, {products}, part), node.shape());
  });
}

}  // namespace afterglow::passes
