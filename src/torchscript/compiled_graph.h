// Compiled code that takes and returns PyTorch's tensors.
#pragma once

#include "compiler/compiler.h"
#include "torchscript/import.h"

namespace afterglow::torchscript {

/// The back end that torch_glow calls "CPU" or "Interpreter". Throws Error for any other name.
compiler::Backend parse_backend(const std::string& name);

class CompiledGraph {
 public:
  CompiledGraph(ImportedGraph source, const compiler::Options& options);

  /// Writes to the inputs as the graph did, and returns its results.
  std::vector<at::Tensor> run(const std::vector<at::Tensor>& inputs) const;

 private:
  aten::Epilogue epilogue_;
  std::vector<TensorSpec> outputs_;
  std::shared_ptr<const runtime::Executable> executable_;
};

}  // namespace afterglow::torchscript
