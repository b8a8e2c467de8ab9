#include <unordered_map>
#include <unordered_set>

#include "compiler/backends.h"
#include "interpreter/interpreter.h"

namespace afterglow::compiler {
namespace {

using graph::Value;

class Interpreted final : public runtime::Executable {
 public:
  Interpreted(std::shared_ptr<const graph::Graph> graph, runtime::Signature signature)
      : graph_(std::move(graph)), signature_(std::move(signature)) {}

  const runtime::Signature& signature() const override { return signature_; }

  void run(const runtime::CallFrame& call, Sizes& sizes) const override {
    interpret(*graph_, signature_, call, sizes, /*follows_overlap=*/false);
  }

 private:
  std::shared_ptr<const graph::Graph> graph_;
  runtime::Signature signature_;
};

void deliver(std::span<const Array> results, const runtime::Signature& signature,
             const runtime::CallFrame& call) {
  ensure(call.outputs.size() == results.size(), "every output has a place");
  for (size_t i = 0; i < results.size(); ++i) {
    const runtime::Parameter& output = signature.outputs[i];
    const Ints& shape = results[i].shape();
    std::byte* room =
        signature.comes_from_data(output.type) ? call.allocate(i, shape) : call.outputs[i];
    if (room != nullptr)
      copy(results[i].view(), {output.type.dtype, room, shape, output.strides_for(shape)});
  }
}

}  // namespace

void interpret(const graph::Graph& graph, const runtime::Signature& signature,
               const runtime::CallFrame& call, Sizes& sizes, bool follows_overlap) {
  const Ints& written = graph.writes().inputs;
  std::vector<Array> inputs;
  for (const TensorView& input : call.inputs.first(graph.inputs().size()))
    inputs.emplace_back(input, nullptr);
  std::vector<Array> before;
  for (const int64_t input : follows_overlap ? written : Ints())
    before.push_back(inputs[input].clone());
  try {
    std::vector<Array> outputs = interpreter::run(
        graph, inputs, sizes,
        {follows_overlap ? std::span<double>() : call.launch_seconds, follows_overlap});
    deliver(std::span(outputs).subspan(written.size()), signature, call);
    if (follows_overlap) return;
    for (size_t i = 0; i < written.size(); ++i)
      outputs[i] = outputs[i].clone();  // it may view an input
    for (size_t i = 0; i < written.size(); ++i) copy(outputs[i].view(), call.inputs[written[i]]);
  } catch (...) {
    for (size_t i = 0; i < before.size(); ++i) copy(before[i].view(), call.inputs[written[i]]);
    throw;
  }
}

Compiled compile_for_interpreter(graph::Graph graph, const Options& options) {
  if (options.inspect_final) options.inspect_final(graph);
  std::unordered_set<Value> copies;
  graph.rewrite([&](Value node) -> Value {
    if (!is_constant(node) || copies.erase(node) > 0) return {};
    return *copies.insert(graph.add_constant(contents(node).clone())).first;
  });

  Report report{.target = "interpreter"};
  std::unordered_map<Value, size_t> numbers;
  for (const Value node : graph.nodes()) {
    if (node.is(graph::Op::Constant)) report.constant_bytes += byte_size(node.type()).value();
  }
  for (const Value node : interpreter::timed_nodes(graph)) {
    std::vector<size_t> sources;
    for (const Value operand : node->operands) {
      if (numbers.contains(operand)) sources.push_back(numbers[operand]);
    }
    numbers.emplace(node, report.kernels.size());
    report.kernels.push_back({std::string(name_of(node)),
                              node.type(),
                              "",
                              {*node->origin},
                              sources,
                              node->origin->layer,
                              cost_of({&node, 1}, node->operands, {&node, 1}, nullptr)});
  }
  const auto shared = std::make_shared<const graph::Graph>(std::move(graph));
  return {.executable =
              std::make_shared<const Interpreted>(shared, ordered_signature(*shared, options)),
          .report = std::move(report),
          .portable =
              options.keeps_graph ? std::make_shared<const graph::CompactGraph>(*shared) : nullptr};
}

}  // namespace afterglow::compiler
