#include "torchscript/compiled_graph.h"

#include <ATen/Parallel.h>

namespace afterglow::torchscript {

compiler::Backend parse_backend(const std::string& name) {
  if (name == "CPU") return compiler::Backend::Cpu;
  require(name == "Interpreter", R"(backend "{}" is not available; use "CPU" or "Interpreter")",
          name);
  return compiler::Backend::Interpreter;
}

CompiledGraph::CompiledGraph(ImportedGraph source, const compiler::Options& options)
    : epilogue_(std::move(source.imported.epilogue)),
      outputs_(std::move(source.outputs)),
      executable_(compiler::compile(std::move(source.imported.graph), options).executable) {}

std::vector<at::Tensor> CompiledGraph::run(const std::vector<at::Tensor>& inputs) const {
  static runtime::Threads& pytorch_threads = runtime::openmp_threads_of("libtorch_cpu.so");
  std::vector<at::Tensor> plain;
  std::vector<TensorView> views;
  for (const at::Tensor& input : inputs) {
    views.push_back(view_of(input.is_neg() ? plain.emplace_back(input.resolve_neg()) : input));
  }
  for (const auto& write : epilogue_.write_backs)
    executable_->signature().require_unshared(views, write.input);
  std::vector<at::Tensor> outputs;
  std::vector<std::byte*> places;
  for (const TensorSpec& output : outputs_) {
    places.push_back(view_of(outputs.emplace_back(output.allocate())).data);
  }
  executable_->run(
      {.inputs = views, .outputs = places, .team = {&pytorch_threads, at::get_num_threads()}});

  for (const auto& [input, output] : epilogue_.write_backs) inputs[input].copy_(outputs[output]);
  std::vector<at::Tensor> results;
  for (const auto& [is_input, position] : epilogue_.results) {
    results.push_back(is_input ? inputs[position] : outputs[position]);
  }
  return results;
}

}  // namespace afterglow::torchscript
