// One method of a lowered module, compiled for each of its spec's input sets.
#pragma once

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include "frontend/torchscript/bounded_cache.h"
#include "frontend/torchscript/compiled_graph.h"
#include "frontend/torchscript/spec.h"

namespace afterglow::torchscript {

class LoweredMethod {
 public:
  /// Checks the spec against the method, and compiles nothing yet.
  LoweredMethod(jit::Module module, const std::string& name, const CompilationSpec& spec);

  /// Raises what compiling would, at a fraction of the cost.
  void check() const;
  void compile();

  /// The tensors that the method returns, alone or in a tuple.
  Tensors run(const Tensors& inputs) const;

 private:
  using Specs = std::vector<TensorSpec>;

  struct Variant {
    Specs inputs;
    CompileMode mode;
    std::shared_ptr<const CompiledGraph> code;
  };

  void read_parameters(const c10::FunctionSchema& schema);
  void read_input_sets(const CompilationSpec& spec);
  ImportedGraph import_for(const Specs& inputs) const;
  std::shared_ptr<const CompiledGraph> compile_for(const Specs& inputs,
                                                   const CompileMode& mode) const;
  std::shared_ptr<const CompiledGraph> code_for(const Specs& given) const;
  Tensors interpret(const jit::Code& code, const Tensors& inputs) const;

  jit::Module module_;
  std::string name_;
  std::shared_ptr<jit::Graph> graph_;
  std::vector<std::string> parameters_;
  Settings settings_ = current_settings();
  CompileMode default_mode_;
  bool sets_are_upper_bounds_;
  std::vector<Variant> variants_;
  mutable BoundedCache<Specs, CompiledGraph> compiled_on_demand_;
  /// With the spec's enable_fuser, the method with its fusion groups, for PyTorch to run.
  std::optional<jit::Code> fused_;
};

}  // namespace afterglow::torchscript
