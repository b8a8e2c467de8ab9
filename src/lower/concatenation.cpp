#include "lower/concatenation.h"

#include "graph/builders.h"

namespace afterglow::lower {

void split_wide_concatenations(graph::Graph& graph) {
  // A kernel has at most 96 nodes, so 24 parts leave each room for a view and two operators.
  static constexpr size_t kMostParts = 96;
  static constexpr size_t kPartsPerBranch = 24;
  graph.rewrite([](graph::Value node) -> graph::Value {
    if (!node.is(graph::Op::Concat) || node->operands.size() <= kMostParts) return {};
    const int64_t axis = node->attributes.axes[0];
    std::vector<graph::Value> branches;
    for (std::span rest = node->operands; !rest.empty();) {
      const std::span parts = rest.first(std::min(kPartsPerBranch, rest.size()));
      branches.push_back(graph::concat({parts.begin(), parts.end()}, axis));
      rest = rest.subspan(parts.size());
    }
    return graph::concat(std::move(branches), axis);
  });
}

}  // namespace afterglow::lower
