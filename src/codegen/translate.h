#pragma once

#include <llvm/IR/Module.h>

#include "loops/ir.h"

namespace afterglow::codegen {

inline constexpr const char* kEntryName = "kernel";

/// Adds `kernel` to `module` as a KernelFunction called kEntryName.
llvm::Function* translate(const loops::Kernel& kernel, llvm::Module& module);

}  // namespace afterglow::codegen
