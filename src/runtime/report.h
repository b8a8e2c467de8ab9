// What `explain` and `profile` know of a program.
#pragma once

#include <string>
#include <vector>

#include "base/origin.h"
#include "base/precision.h"
#include "base/shape.h"

namespace afterglow::runtime {

/// The instructions that multiply. Each has a peak of its own.
enum class Arithmetic : uint8_t {
  Float32,  // also for narrower operands that are widened to it
  Float64,
  BFloat16,
  Int16,  // bytes, where the target has no exact dot product for them
  Int8,
  Int4,  // bytes whose sums fit 16 bits
};

/// Of one run of a kernel.
struct Cost {
  /// By the direct method.
  Expr multiply_adds;
  /// The share of those that it performs, which Winograd's method lowers.
  double performed = 1;
  Arithmetic arithmetic = Arithmetic::Float32;
  /// What it reads and writes, each element once.
  Expr bytes;
};

/// What the compiler did, for people.
struct Report {
  struct Kernel {
    std::string kind;
    TensorType result;
    std::string decisions;
    std::vector<Origin> origins;  // in order, without repeats
    std::vector<size_t> sources;  // the kernels whose results it reads
    std::string layer;            // that of the node which decides its loops
    Cost cost;
    Expr runs = 1;  // in a call, once that is over
  };

  std::string target;
  std::vector<Kernel> kernels;      // one for each launch
  std::vector<LayerReport> layers;  // if the precision was lowered
  size_t distinct_kernels = 0;
  int64_t code_bytes = 0;
  int64_t constant_bytes = 0;
  int64_t shared_bytes = 0;  // of those, what the pool had already
  Expr arena_bytes;
};

}  // namespace afterglow::runtime
