#include "quantize/float16_emulation.h"

#include <unordered_set>

#include "graph/builders.h"

namespace afterglow::quantize {

using namespace graph;

void round_to_half(Graph& graph, const std::vector<Value>& operands, bool saturate) {
  constexpr double kLargestHalf = 65504;
  std::unordered_set<Value> crossing(graph.outputs().begin(), graph.outputs().end());
  crossing.insert(operands.begin(), operands.end());
  const auto rounded = [&](Value x) {
    if (saturate) x = clamp(x, -kLargestHalf, kLargestHalf);
    return convert(convert(x, DType::F16), DType::F32);
  };
  graph.wrap([&](Value node) {
    const bool is_new_value = !is_view(node);
    return node.dtype() == DType::F32 && is_new_value && crossing.contains(node) ? rounded(node)
                                                                                 : node;
  });
}

}  // namespace afterglow::quantize
