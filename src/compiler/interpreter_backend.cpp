#include <unordered_map>
#include <unordered_set>

#include "compiler/backends.h"
#include "interpreter/interpreter.h"

namespace afterglow::compiler {
namespace {

using graph::Value;

class Interpreted final : public runtime::Executable {
 public:
  explicit Interpreted(std::shared_ptr<const graph::Graph> graph)
      : graph_(std::move(graph)), signature_(signature_of(*graph_)) {}

  const runtime::Signature& signature() const override { return signature_; }

  void run(const runtime::Call& call) const override {
    const Sizes sizes = signature_.bind(call.inputs, call.given_sizes);
    std::vector<Array> inputs;
    for (const TensorView& input : call.inputs) inputs.emplace_back(input, nullptr);
    const std::vector<Array> outputs = interpreter::run(*graph_, inputs, sizes, call.step_seconds);
    ensure(call.outputs.size() == outputs.size(), "every output has room");
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Array& output = outputs[i];
      copy(output.view(),
           {output.dtype(), call.outputs[i], output.shape(), contiguous_strides(output.shape())});
    }
  }

 private:
  std::shared_ptr<const graph::Graph> graph_;
  runtime::Signature signature_;
};

}  // namespace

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
    if (category(node->op) == graph::Category::Source) continue;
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
                              multiply_adds(node)});
  }
  const auto shared = std::make_shared<const graph::Graph>(std::move(graph));
  return {.executable = std::make_shared<const Interpreted>(shared),
          .report = std::move(report),
          .portable = options.keeps_graph ? shared : nullptr};
}

}  // namespace afterglow::compiler
