#include "frontend/torchscript/compiled_graph.h"

#include <ATen/Parallel.h>

#include "quantize/float16_emulation.h"

namespace afterglow::torchscript {

compiler::Backend parse_backend(const std::string& name) {
  if (name == "CPU") return compiler::Backend::Cpu;
  require(name == "Interpreter", R"(backend "{}" is not available; use "CPU" or "Interpreter")",
          name);
  return compiler::Backend::Interpreter;
}

CompiledGraph::CompiledGraph(ImportedGraph source, const CompileMode& mode,
                             const Settings& settings)
    : results_(std::move(source.imported.results)),
      outputs_(std::move(source.outputs)),
      reshapes_(std::move(source.reshapes)),
      diagnostics_(std::make_unique<Diagnostics>(settings)) {
  auto options = compiler::Options::from_environment(parse_backend(mode.backend));
  if (const HalfRounding& half = mode.half_rounding; half.enabled) {
    quantize::round_to_half(
        source.imported.graph,
        half.spares_biases ? source.operands : joined(source.operands, source.biases),
        half.saturates);
  }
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
    views.push_back(view_of(plain.emplace_back(input.is_neg() ? input.resolve_neg() : input)));
  }
  const runtime::Signature& signature = compiled_.executable->signature();
  Sizes sizes = signature.bind(views);
  Tensors outputs;
  std::vector<std::byte*> places;
  for (const TensorSpec& output : outputs_) {
    places.push_back(view_of(outputs.emplace_back(output.allocate())).data);
  }
  compiled_.executable->run({.inputs = views,
                             .outputs = places,
                             .team = {&pytorch_threads, at::get_num_threads()},
                             .launch_seconds = kernel_seconds},
                            sizes);

  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!signature.inputs[i].is_written) continue;
    if (inputs[i].is_neg()) inputs[i].copy_(plain[i]);
    if (!inputs[i].is_inference()) inputs[i].unsafeGetTensorImpl()->bump_version();
  }
  for (InputReshape reshape : reshapes_) {  // a copy, as running consumes the arguments
    reshape.arguments[0] = inputs[reshape.input];
    reshape.operation(reshape.arguments);
  }
  Tensors results;
  for (const auto& [is_input, position] : results_) {
    results.push_back(is_input ? inputs[position] : outputs[position]);
  }
  return results;
}

}  // namespace afterglow::torchscript
