#include "lower/boundary.h"

#include <algorithm>

#include "graph/builders.h"

namespace afterglow::lower {

using namespace graph;

void transpose_boundary(Graph& graph, const MemoryOrders& orders) {
  const auto order_at = [](const std::vector<Ints>& all, size_t position) {
    return position < all.size() ? all[position] : Ints();
  };
  graph.wrap([&](Value node) {
    if (!node.is(Op::Input)) return node;
    const size_t position = std::ranges::find(graph.inputs(), node) - graph.inputs().begin();
    const Ints order = order_at(orders.inputs, position);
    if (order.empty()) return node;
    return transpose(graph.replace_input(position, pick(node.shape(), order)),
                     inverse_permutation(order));
  });
  const Ints& written = graph.writes().inputs;
  for (const Value output : graph.remove_outputs_from(0)) {
    const size_t position = graph.outputs().size();
    const Ints order = position < written.size()
                           ? order_at(orders.inputs, written[position])
                           : order_at(orders.outputs, position - written.size());
    graph.add_output(order.empty() ? output : transpose(output, order));
  }
  graph.erase_unused();
}

}  // namespace afterglow::lower
