// Machine code in executable memory.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/machine_code.h"

namespace afterglow::platform {

class LoadedCode {
 public:
  /// Copies the kernels, resolves their imports, and makes them executable and read-only.
  explicit LoadedCode(std::span<const MachineCode> kernels);
  /// Kernels that the system's linker has placed.
  explicit LoadedCode(std::span<const KernelFunction> linked)
      : entries_(linked.begin(), linked.end()) {}

  KernelFunction operator[](size_t kernel) const { return entries_[kernel]; }

 private:
  std::shared_ptr<void> pages_;
  std::vector<KernelFunction> entries_;
};

}  // namespace afterglow::platform
