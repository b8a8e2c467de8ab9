#include "quantize/float16_emulation.h"

#include <unordered_set>

#include "graph/builders.h"

namespace afterglow::quantize {

using namespace graph;

void round_to_half(Graph& graph, bool saturate, bool spare_biases) {
  constexpr double kLargestHalf = 65504;
  // Rounding comes after what a model's operator produced, not inside it. An operator's nodes share
  // one origin, so its results are the values that are used under another.
  std::unordered_set<Value> crossing(graph.outputs().begin(), graph.outputs().end());
  for (const Value node : graph.nodes()) {
    for (const Value operand : node->operands) {
      const bool is_bias =
          operand.rank() == 1 && category(operand->op) == Category::Source &&
          (node->origin->op == "aten::linear" || node->origin->op == "aten::addmm");
      if (spare_biases && is_bias) continue;
      if (operand->origin != node->origin || operand.is(Op::Input)) crossing.insert(operand);
    }
  }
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
