#include "codegen/dot_product.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include "codegen/arithmetic.h"

namespace afterglow::codegen {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

/// LLVM's versions differ in the element types that they give these instructions' vectors.
Value* call(llvm::IRBuilder<>& ir, intrinsic::ID id, std::vector<Value*> operands) {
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

Value* dot_of_words(llvm::IRBuilder<>& ir, const Target& target, Value* sums, Value* left,
                    Value* right) {
  intrinsic::ID id = intrinsic::x86_sse2_pmadd_wd;
  if (target.has("avx2")) id = intrinsic::x86_avx2_pmadd_wd;
  if (target.has("avx512bw")) id = intrinsic::x86_avx512_pmaddw_d_512;
  return pinned(ir, ir.CreateAdd(sums, call(ir, id, {left, right})));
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
  const DType element = types.left;
  if (element == DType::U8 && target.has("avx512vnni")) {
    return call(ir, intrinsic::x86_avx512_vpdpbusd_512, {sums, left, right});
  }
  if (element == DType::U8 && target.has("avxvnni")) {
    return call(ir, intrinsic::x86_avx512_vpdpbusd_256, {sums, left, right});
  }
  if (element == DType::BF16 && target.has("avx512bf16")) {
    return call(ir, intrinsic::x86_avx512bf16_dpbf16ps_512, {sums, left, right});
  }
  if (element == DType::I8 && target.has("dotprod")) {
    return ir.CreateIntrinsic(sums->getType(), intrinsic::aarch64_neon_sdot, {sums, right, left});
  }
  if (element == DType::U8 && target.has_paired_byte_dot) {
    const intrinsic::ID id = target.has("avx512bw") ? intrinsic::x86_avx512_pmaddubs_w_512
                                                    : intrinsic::x86_avx2_pmadd_ub_sw;
    Value* pairs = call(ir, id, {left, right});
    if (sums->getType() == pairs->getType()) return pinned(ir, ir.CreateAdd(sums, pairs));
    return dot_of_words(ir, target, sums, pairs, llvm::ConstantInt::get(pairs->getType(), 1));
  }
  if (element == DType::I16 && target.architecture == Architecture::X86) {
    return dot_of_words(ir, target, sums, left, right);
  }
  return spelled_out(ir, types, lanes, sums, left, right);
}

}  // namespace afterglow::codegen
