// A compiled model as plain data. Running it needs neither LLVM nor PyTorch.
#pragma once

#include <string>
#include <vector>

#include "base/array.h"
#include "base/buffer.h"
#include "base/machine_code.h"
#include "runtime/signature.h"

namespace afterglow::runtime {

/// Where a kernel's buffer is. Every buffer is row-major.
struct Location {
  enum class Space : uint8_t { Input, Output, Constant, Arena };

  Space space;
  /// Which input, output or constant, or the offset in bytes.
  Expr position;
};

/// One launch of a kernel.
struct Step {
  size_t kernel;
  std::vector<Location> buffers;
  Expr tasks;
  std::vector<Fault> faults;  // by the number of the check, from 1
};

struct Program {
  Signature signature;
  std::vector<MachineCode> kernels;
  std::vector<Step> steps;
  std::vector<Array> constants;  // each contiguous
  Expr arena_bytes;
  Expr scratch_bytes;  // for each thread
};

}  // namespace afterglow::runtime
