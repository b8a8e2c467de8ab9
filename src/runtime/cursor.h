// Follows a program's loops and bindings.
#pragma once

#include <span>

#include "runtime/program.h"

namespace afterglow::runtime {

class Cursor {
 public:
  Cursor(const Program& program, Sizes& sizes)
      : instructions_(program.instructions), sizes_(&sizes) {}

  /// The next instruction, or null at the end. A Launch, a Reserve or a Backup is for the caller to
  /// carry out, and any other has been. `addresses` are the buffers'. Throws if a check fails.
  const Instruction* step(std::span<std::byte* const> addresses);

 private:
  std::span<const Instruction> instructions_;
  Sizes* sizes_;
  size_t next_ = 0;
};

/// Throws the error that goes with one of a launch's checks.
[[noreturn]] void raise_fault(const Launch& launch, int32_t check);

}  // namespace afterglow::runtime
