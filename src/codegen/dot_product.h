#pragma once

#include <llvm/IR/IRBuilder.h>

#include "target/target.h"

namespace afterglow::codegen {

/// A loops::Dot whose left operand has the type `element`: one instruction if the target has it.
llvm::Value* dot(llvm::IRBuilder<>& ir, const Target& target, DType element, llvm::Value* sums,
                 llvm::Value* left, llvm::Value* right);

}  // namespace afterglow::codegen
