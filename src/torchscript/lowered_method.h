// One method of a lowered module, compiled for each of its spec's input sets.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include "torchscript/compiled_graph.h"
#include "torchscript/spec.h"

namespace afterglow::torchscript {

class LoweredMethod {
 public:
  /// Checks the spec against the method, and compiles nothing yet.
  LoweredMethod(jit::Module module, const std::string& name, const CompilationSpec& spec);

  /// Raises what compiling would, at a fraction of the cost.
  void check() const;
  void compile();

  /// The tensors that the method returns, alone or in a tuple.
  std::vector<at::Tensor> run(const std::vector<at::Tensor>& inputs) const;

 private:
  struct Variant {
    std::vector<TensorSpec> inputs;
    std::shared_ptr<const CompiledGraph> code;
  };

  ImportedGraph import_for(const std::vector<TensorSpec>& inputs) const;
  [[noreturn]] void no_match(const std::vector<TensorSpec>& given) const;

  jit::Module module_;
  std::string name_;
  std::shared_ptr<jit::Graph> graph_;
  std::vector<std::string> parameters_;
  compiler::Backend backend_;
  std::vector<Variant> variants_;
};

}  // namespace afterglow::torchscript
