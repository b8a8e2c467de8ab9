#include "frontend/torchscript/compiled_graph.h"

#include <ATen/Parallel.h>

namespace afterglow::torchscript {

compiler::Backend parse_backend(const std::string& name) {
  if (name == "CPU") return compiler::Backend::Cpu;
  require(name == "Interpreter", R"(backend "{}" is not available; use "CPU" or "Interpreter")",
          name);
  return compiler::Backend::Interpreter;
}

CompiledGraph::CompiledGraph(ImportedGraph source, const CompileMode& mode,
                             const Settings& settings)
    : epilogue_(std::move(source.imported.epilogue)),
      outputs_(std::move(source.outputs)),
      reshapes_(std::move(source.reshapes)),
      diagnostics_(std::make_unique<Diagnostics>(settings)) {
  auto options = compiler::Options::from_environment(parse_backend(mode.backend));
  options.half_rounding = mode.half_rounding;
  diagnostics_->before_compiling(source.imported.graph, options);
  compiled_ = compiler::compile(std::move(source.imported.graph), options);
}

Tensors CompiledGraph::run(const Tensors& inputs, const Diagnostics::Reference& reference) const {
  return diagnostics_->run(
      inputs, [&](std::span<double> seconds) { return execute(inputs, seconds); }, reference,
      compiled_.report);
}

Tensors CompiledGraph::execute(const Tensors& inputs, std::span<double> kernel_seconds) const {
  static runtime::Threads& pytorch_threads = runtime::openmp_threads_of("libtorch_cpu.so");
  Tensors plain;
  std::vector<TensorView> views;
  for (const at::Tensor& input : inputs) {
    views.push_back(view_of(input.is_neg() ? plain.emplace_back(input.resolve_neg()) : input));
  }
  for (const auto& write : epilogue_.write_backs)
    compiled_.executable->signature().require_unshared(views, write.input);
  Tensors outputs;
  std::vector<std::byte*> places;
  for (const TensorSpec& output : outputs_) {
    places.push_back(view_of(outputs.emplace_back(output.allocate())).data);
  }
  compiled_.executable->run({.inputs = views,
                             .outputs = places,
                             .team = {&pytorch_threads, at::get_num_threads()},
                             .step_seconds = kernel_seconds});

  for (const auto& [input, output] : epilogue_.write_backs) inputs[input].copy_(outputs[output]);
  for (InputReshape reshape : reshapes_) {  // a copy, as running consumes the arguments
    reshape.arguments[0] = inputs[reshape.input];
    reshape.operation(reshape.arguments);
  }
  Tensors results;
  for (const auto& [is_input, position] : epilogue_.results) {
    results.push_back(is_input ? inputs[position] : outputs[position]);
  }
  return results;
}

}  // namespace afterglow::torchscript
