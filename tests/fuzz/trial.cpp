#include "trial.h"

#include <algorithm>

#include "base/error.h"
#include "fences.h"
#include "graph/copy.h"
#include "interpreter/interpreter.h"
#include "random_graph.h"
#include "schedule/schedule.h"

namespace afterglow::test {
namespace {

using graph::Op;
using graph::Value;

/// Empty axes count as 1, since the loops around them still run.
bool is_quick(Value node, const Sizes& sizes) {
  constexpr double kMostElements = 1e5;
  constexpr double kMostWork = 2e6;
  const auto extent = [](const Ints& shape) {
    double product = 1;
    for (const int64_t size : shape) product *= std::max(1.0, static_cast<double>(size));
    return product;
  };
  const double elements = extent(sizes(node.shape()));
  return elements <= kMostElements && elements * extent(node->attributes.window) <= kMostWork &&
         static_cast<double>(sizes(multiply_adds(node))) <= kMostWork;
}

/// Interprets the graph, and says whether its data keeps the loops of `sample_sum` short.
bool interpret(const graph::Graph& graph, const std::vector<Array>& inputs, const Sizes& sizes) {
  constexpr int64_t kMostSamples = 16;
  std::unordered_map<Value, Array> values;
  for (size_t i = 0; i < inputs.size(); ++i) values.emplace(graph.inputs()[i], inputs[i]);
  const std::vector<Value> nodes = graph.nodes();
  for (auto node = nodes.begin(); node != nodes.end(); ++node) {
    if (node->is(Op::Input)) continue;
    std::vector<Array> operands;
    for (const Value operand : (*node)->operands) operands.push_back(values.at(operand));
    if (node->is(Op::SampleSum) && std::ranges::any_of(operands[1].values<int64_t>(),
                                                       [](int64_t n) { return n > kMostSamples; }))
      return false;
    try {
      values.emplace(*node, interpreter::evaluate(*node, operands, sizes));
    } catch (const Error&) {
      return std::none_of(node + 1, nodes.end(),
                          [](Value later) { return later.is(Op::SampleSum); });
    }
  }
  return true;
}

/// Arguments that the graph accepts and is quick with, if these random ones are such.
std::optional<std::vector<Array>> arguments_for(const graph::Graph& graph, Random& random) try {
  const Sizes wanted{graph.sizes(), random_sizes(graph, random)};
  const auto fits = [&](Value node) {
    return is_quick(node, wanted) &&
           std::ranges::none_of(wanted(node.shape()), [](int64_t n) { return n < 0; });
  };
  if (!std::ranges::all_of(graph.nodes(), fits)) return std::nullopt;
  std::vector<Array> inputs;
  for (const Value input : graph.inputs())
    inputs.push_back(random.array(input.dtype(), wanted(input.shape())));
  std::vector<TensorView> views(inputs.size());
  std::ranges::transform(inputs, views.begin(), &Array::view);
  const runtime::Signature signature = schedule::signature_of(graph);
  if (signature.bind(views).values != wanted.values || !interpret(graph, inputs, wanted))
    return std::nullopt;
  return inputs;
} catch (const Error&) {
  return std::nullopt;
}

std::string any_target(Random& random) {
  std::vector<std::string> names;
  for (const Target& target : all_targets()) {
    if (target.runs_here()) names.emplace_back(target.name);
  }
  return random.among(names);
}

}  // namespace

void compile_and_run(const graph::Graph& graph, Random& random) try {
  constexpr size_t kMostNodes = 80;
  // Nothing bounds the time of these. The graph fuzzer runs those that it makes itself.
  const auto is_open_ended = [](Value node) { return node.is(Op::Loop) || node.is(Op::Bind); };
  if (graph.nodes().size() > kMostNodes || std::ranges::any_of(graph.nodes(), is_open_ended))
    return;
  std::vector<std::vector<Array>> calls;
  for (size_t i = 0; i <= 3 * std::min<size_t>(graph.sizes().size(), 2); ++i) {
    if (auto inputs = arguments_for(graph, random)) calls.push_back(std::move(*inputs));
  }
  if (calls.empty()) return;

  const compiler::Options options{.target = any_target(random), .keeps_graph = true};
  const FencedProgram program(graph::clone(graph), options);
  ++tally.compiled;
  for (const std::vector<Array>& inputs : calls) {
    ++tally.calls;
    try {
      for (const Fence fence : {Fence::Before, Fence::After}) program.run(inputs, fence);
    } catch (const Error&) {
      continue;
    }
  }
  // Loading also moves the work on constants into a program of its own.
  if (random.one_in(4)) compiler::compile(graph::clone(graph), options);
} catch (const Error&) {
  return;
}

}  // namespace afterglow::test
