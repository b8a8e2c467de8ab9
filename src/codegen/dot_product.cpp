#include "codegen/dot_product.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Intrinsics.h>

#include "codegen/arithmetic.h"

namespace afterglow::codegen {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

/// LLVM's versions differ in the element types that they give x86's vectors. Arm's have their own.
Value* call(llvm::IRBuilder<>& ir, const DotInstruction& dot, std::vector<Value*> operands) {
  const intrinsic::ID id = intrinsic::lookupIntrinsicID(dot.intrinsic);
  if (intrinsic::isOverloaded(id)) return ir.CreateIntrinsic(operands[0]->getType(), id, operands);
  const llvm::FunctionType* type = intrinsic::getType(ir.getContext(), id);
  for (unsigned i = 0; i < operands.size(); ++i)
    operands[i] = ir.CreateBitCast(operands[i], type->getParamType(i));
  return ir.CreateIntrinsic(type->getReturnType(), id, operands);
}

/// Integer additions may be reordered, and LLVM would: it adds an unrolled loop's products to each
/// other first, which takes more registers than there are.
Value* pinned(llvm::IRBuilder<>& ir, Value* sums) {
  llvm::FunctionType* type = llvm::FunctionType::get(sums->getType(), {sums->getType()}, false);
  return ir.CreateCall(llvm::InlineAsm::get(type, "", "=v,0", /*hasSideEffects=*/true), {sums});
}

/// NEON has no vector of four bytes, and would widen one that it loads only to narrow it again.
Value* as_word(llvm::IRBuilder<>& ir, Value* run) {
  auto* load = llvm::dyn_cast<llvm::LoadInst>(run);
  if (load == nullptr) return ir.CreateBitCast(run, ir.getInt32Ty());
  return llvm::IRBuilder<>(load).CreateAlignedLoad(ir.getInt32Ty(), load->getPointerOperand(),
                                                   load->getAlign());
}

Value* spelled_out(llvm::IRBuilder<>& ir, DotTypes types, int lanes, Value* sums, Value* left,
                   Value* right) {
  const DType element = types.left;
  const auto run = static_cast<int>(4 / size_of(element));
  const DType sum_type = is_float(element) ? DType::F32 : DType::I32;
  for (int step = 0; step < run; ++step) {
    const auto widened = [&](Value* runs, DType from) {
      Value* picked = ir.CreateShuffleVector(runs, llvm::createStrideMask(step, run, lanes));
      return convert(ir, picked, {from, lanes}, sum_type);
    };
    sums = apply(ir, Fn::MulAdd, sum_type,
                 std::array{widened(left, element), widened(right, types.right), sums});
  }
  return sums;
}

}  // namespace

Value* dot(llvm::IRBuilder<>& ir, const Target& target, DotTypes types, Value* sums, Value* left,
           Value* right) {
  const int lanes = target.lanes();
  left = ir.CreateBitCast(ir.CreateVectorSplat(lanes, as_word(ir, left)), right->getType());
  if (types.right == DType::U8) {  // x86 takes the unsigned bytes first
    std::swap(left, right);
    std::swap(types.left, types.right);
  }
  const DotInstruction* instruction = target.dot(types.left);
  if (instruction == nullptr || instruction->intrinsic.empty())
    return spelled_out(ir, types, lanes, sums, left, right);
  if (instruction->accumulates) {
    if (target.architecture == Architecture::Arm) std::swap(left, right);  // it broadcasts the last
    return call(ir, *instruction, {sums, left, right});
  }
  Value* products = call(ir, *instruction, {left, right});
  if (products->getType() != sums->getType()) {
    products = call(ir, *target.dot(instruction->sums),
                    {products, llvm::ConstantInt::get(products->getType(), 1)});
  }
  return pinned(ir, ir.CreateAdd(sums, products));
}

}  // namespace afterglow::codegen
