// What a profile learns from one call.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "compiler/compiler.h"

namespace afterglow::python {

using NamedSizes = std::vector<std::pair<std::string, int64_t>>;

/// A kernel's result and its compiler::Cost, at the sizes of a call.
struct KernelWork {
  TensorType result;
  int64_t runs;
  int64_t multiply_adds;
  double performed;
  compiler::Arithmetic arithmetic;
  int64_t bytes;
};

struct TimedCall {
  compiler::Report report;      // of the code that ran
  std::vector<double> seconds;  // of each kernel
  /// If set before the call, it runs on one thread, and this gains the times of each launch's
  /// tasks.
  std::optional<std::vector<std::vector<double>>> task_seconds;
  std::vector<KernelWork> kernels;
  NamedSizes sizes;  // those that the arguments gave

  /// Fills `report`, `kernels` and `sizes`, once the call is over.
  void note_sizes(const compiler::Compiled& compiled, const Sizes& values);
};

}  // namespace afterglow::python
