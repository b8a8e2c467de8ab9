#pragma once

#include <llvm/IR/Module.h>

#include "loops/ir.h"
#include "target/target.h"

namespace afterglow::codegen {

inline constexpr const char* kEntryName = "kernel";

/// Adds `kernel` to `module` as a KernelFunction called kEntryName.
llvm::Function* translate(const loops::Kernel& kernel, const Target& target, llvm::Module& module);

}  // namespace afterglow::codegen
