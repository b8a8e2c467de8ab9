#include "graph/verify.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "graph/scopes.h"

namespace afterglow::graph {

void verify(const Graph& graph) {
  const auto is_undeclared = [&](const Atom& symbol) {
    return std::ranges::count(graph.sizes(), &symbol, &Expr::as_symbol) == 0;
  };
  const std::unordered_multiset<Value> inputs(graph.inputs().begin(), graph.inputs().end());
  std::unordered_map<Value, int64_t> uses;
  const auto use = [&](Value value) {
    const auto found = uses.find(value);
    ensure(found != uses.end(), "a value is defined before it is used");
    ++found->second;
  };

  for (const Value node : graph.nodes()) {
    ensure(&node.graph() == &graph && !node->erased, "a node belongs to its graph");
    std::vector<TensorType> operands;
    for (const Value operand : node->operands) {
      use(operand);
      operands.push_back(operand.type());
    }
    try {
      require(infer_type(node->op, operands, node->attributes) == node.type(), "{} is mistyped",
              node->op);
    } catch (const Error& error) {
      unreachable(error.what());
    }
    for (const Expr& size : sizes_in(node)) {
      ensure(!size.mentions(is_undeclared), "every size symbol is declared");
    }
    ensure(!node.is(Op::Constant) || node->data.type() == node.type(), "a constant holds its type");
    ensure(!node.is(Op::Input) || inputs.count(node) == 1, "an input is listed once");
    uses.emplace(node, 0);
  }
  std::ranges::for_each(graph.outputs(), use);
  for (const Value node : graph.nodes()) ensure(node->uses == uses[node], "use counts are exact");
  try {
    const Scopes checked(graph);
  } catch (const Error& error) {
    unreachable(error.what());
  }
}

}  // namespace afterglow::graph
