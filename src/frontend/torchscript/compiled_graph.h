// Compiled code that takes and returns PyTorch's tensors.
#pragma once

#include "compiler/compiler.h"
#include "frontend/torchscript/diagnostics.h"
#include "frontend/torchscript/import.h"

namespace afterglow::torchscript {

/// Rounding of float32 values to float16 between operators.
struct HalfRounding {
  bool enabled = false;
  bool saturates = false;
  bool spares_biases = false;
};

struct CompileMode {
  std::string backend;
  HalfRounding half_rounding;
};

/// The back end that torch_glow calls "CPU" or "Interpreter". Throws Error for any other name.
compiler::Backend parse_backend(const std::string& name);

class CompiledGraph {
 public:
  CompiledGraph(ImportedGraph source, const CompileMode& mode, const Settings& settings);

  /// Writes to the inputs as the graph did, and returns its results.
  Tensors run(const Tensors& inputs, const Diagnostics::Reference& reference = {}) const;

  /// The memory that it keeps.
  int64_t bytes() const {
    const compiler::Report& report = compiled_.report;
    return report.code_bytes + report.constant_bytes + report.arena_bytes.value();
  }

 private:
  Tensors execute(const Tensors& inputs, std::span<double> kernel_seconds) const;

  std::vector<aten::Imported::Result> results_;
  std::vector<TensorSpec> outputs_;
  std::vector<InputReshape> reshapes_;
  std::unique_ptr<Diagnostics> diagnostics_;
  compiler::Compiled compiled_;
};

}  // namespace afterglow::torchscript
