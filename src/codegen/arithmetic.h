// The element functions and conversions as LLVM instructions. None can trap or yield poison, since
// they also run on masked-off lanes.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <span>

#include "loops/ir.h"

namespace afterglow::codegen {

/// A type as it is held in registers: bool is i1, and the 16-bit floats are their bits.
llvm::Type* register_type(llvm::LLVMContext& context, loops::Type type);

llvm::Constant* literal(llvm::LLVMContext& context, DType dtype, Scalar value);

/// `dtype` is the type of the last operand.
llvm::Value* apply(llvm::IRBuilder<>& ir, Fn fn, DType dtype,
                   std::span<llvm::Value* const> operands);

llvm::Value* convert(llvm::IRBuilder<>& ir, llvm::Value* value, loops::Type from, DType to);

}  // namespace afterglow::codegen
