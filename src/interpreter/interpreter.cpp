#include "interpreter/interpreter.h"

#include <chrono>
#include <unordered_map>

#include "base/error.h"
#include "base/interrupt.h"
#include "graph/scatters.h"
#include "interpreter/primitives.h"

namespace afterglow::interpreter {

using graph::Op;
using graph::Value;

Array evaluate(Value node, std::span<const Array> operands, const Sizes& sizes) {
  check_interrupt();
  const Step step{node, operands, sizes, sizes(node.shape())};
  const graph::Attributes& attributes = node->attributes;
  const bool has_updates = graph::is_scatter(node->op) && operands[1].numel() > 0;  // to refuse
  if (numel(to_shape(step.shape)) == 0 && !has_updates) return {node.dtype(), step.shape};
  switch (node->op) {
    case Op::Input: break;
    case Op::Constant:
    case Op::Deferred: return contents(node);
    case Op::Iota: return iota(step);
    case Op::Map: return map(step);
    case Op::Convert: return convert(step);
    case Op::Reshape: return operands[0].reshaped(step.shape);
    case Op::Transpose: return operands[0].transposed(attributes.axes);
    case Op::Broadcast: return operands[0].broadcast_to(step.shape);
    case Op::Slice:
      return operands[0].sliced(sizes(attributes.starts), attributes.steps, step.shape);
    case Op::Pad: return pad(step);
    case Op::Concat: return concat(step);
    case Op::Gather: return gather(step);
    case Op::Scatter:
    case Op::ScatterAdd:
    case Op::ScatterMul:
    case Op::ScatterMax:
    case Op::ScatterMin: return scatter(step);
    case Op::SampleSum: return sample_sum(step);
    case Op::CumulativeSum:
    case Op::CumulativeProd:
    case Op::CumulativeMax: return scan(step);
    case Op::ArgSort: return argsort(step);
    case Op::ReduceSum:
    case Op::ReduceProd:
    case Op::ReduceMax:
    case Op::ReduceMin: return reduce(step);
    case Op::Softmax: return softmax(step);
    case Op::Normalize: return normalize(step);
    case Op::MaxPool:
    case Op::SumPool: return pool(step);
    case Op::Conv:
    case Op::DepthwiseConv:
    case Op::PackedConv:
    case Op::WinogradConv: return convolve(step);
    case Op::MatMul:
    case Op::PackedMatMul:
    case Op::Int4MatMul:
    case Op::PackedInt4MatMul: return matmul(step);
    case Op::Attention: return attention(step);
  }
  unreachable("an input is not evaluated");
}

std::vector<Array> run(const graph::Graph& graph, std::span<const Array> inputs, const Sizes& sizes,
                       std::span<double> seconds) {
  using Clock = std::chrono::steady_clock;
  struct Live {
    Array array;
    int64_t uses_left;
  };
  std::unordered_map<Value, Live> live;
  const auto take = [&](const std::vector<Value>& values) {
    std::vector<Array> arrays;
    for (const Value value : values) {
      Live& entry = live.at(value);
      arrays.push_back(entry.array);
      if (--entry.uses_left == 0) live.erase(value);
    }
    return arrays;
  };

  ensure(inputs.size() == graph.inputs().size(), "every input has a value");
  for (size_t i = 0; i < inputs.size(); ++i) {
    live.emplace(graph.inputs()[i], Live{inputs[i], graph.inputs()[i]->uses});
  }
  for (const Value node : graph.nodes()) {
    if (node.is(Op::Input)) continue;
    const Clock::time_point start = Clock::now();
    Array result = evaluate(node, take(node->operands), sizes);
    if (!seconds.empty() && !node.is(Op::Constant)) {
      seconds[0] = std::chrono::duration<double>(Clock::now() - start).count();
      seconds = seconds.subspan(1);
    }
    live.emplace(node, Live{std::move(result), node->uses});
  }
  return take(graph.outputs());
}

}  // namespace afterglow::interpreter
