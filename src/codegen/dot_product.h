#pragma once

#include <llvm/IR/IRBuilder.h>

#include "target/target.h"

namespace afterglow::codegen {

struct DotTypes {
  DType left;
  DType right;
};

/// A loops::Dot: one instruction if the target has it.
llvm::Value* dot(llvm::IRBuilder<>& ir, const Target& target, DotTypes types, llvm::Value* sums,
                 llvm::Value* left, llvm::Value* right);

}  // namespace afterglow::codegen
