#include "codegen/arithmetic.h"

#include <llvm/IR/Module.h>

#include "base/element.h"

namespace afterglow::codegen {
namespace {

using llvm::Value;
using Builder = llvm::IRBuilder<>;
using Operands = std::span<Value* const>;
namespace intrinsic = llvm::Intrinsic;

Value* integer_like(const Value* like, int64_t number) {
  return llvm::ConstantInt::getSigned(like->getType(), number);
}

/// Calls the C library's function of the same name on each lane.
Value* call_library(Builder& ir, std::string_view name, Operands operands) {
  llvm::Type* type = operands[0]->getType();
  llvm::Type* element = type->getScalarType();
  const std::vector<llvm::Type*> parameters(operands.size(), element);
  const llvm::FunctionCallee callee = ir.GetInsertBlock()->getModule()->getOrInsertFunction(
      fmt::format("{}{}", name, element->isFloatTy() ? "f" : ""),
      llvm::FunctionType::get(element, parameters, false));
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  if (vector == nullptr) return ir.CreateCall(callee, {operands.data(), operands.size()});
  Value* result = llvm::PoisonValue::get(type);
  for (uint64_t lane = 0; lane < vector->getNumElements(); ++lane) {
    std::vector<Value*> arguments;
    for (Value* operand : operands) arguments.push_back(ir.CreateExtractElement(operand, lane));
    result = ir.CreateInsertElement(result, ir.CreateCall(callee, arguments), lane);
  }
  return result;
}

/// The first select is x86's min or max instruction, which keeps a NaN in `a`. The second folds
/// away when `b` is a constant, as in a ReLU.
Value* float_extreme(Builder& ir, Fn fn, Value* a, Value* b) {
  Value* beaten = fn == Fn::Max ? ir.CreateFCmpOGT(b, a) : ir.CreateFCmpOLT(b, a);
  return ir.CreateSelect(ir.CreateFCmpUNO(b, b), b, ir.CreateSelect(beaten, b, a));
}

/// Where LLVM 22 knows a lane of both operands to be 0, it takes the quotient's for 0 too, and
/// drops a later mask of that NaN. The fence hides the quotient, and is no instruction.
Value* float_quotient(Builder& ir, Value* a, Value* b) {
  Value* quotient = ir.CreateFDiv(a, b);
  return a->getType()->isVectorTy() ? ir.CreateArithmeticFence(quotient, a->getType()) : quotient;
}

Value* apply_to_floats(Builder& ir, Fn fn, Operands operands) {
  Value* a = operands.front();
  Value* b = operands.size() > 1 ? operands[1] : nullptr;
  switch (fn) {
    case Fn::Neg: return ir.CreateFNeg(a);
    case Fn::Abs: return ir.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case Fn::Sqrt: return ir.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    case Fn::Floor: return ir.CreateUnaryIntrinsic(intrinsic::floor, a);
    case Fn::Ceil: return ir.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case Fn::Trunc: return ir.CreateUnaryIntrinsic(intrinsic::trunc, a);
    case Fn::Round: return ir.CreateUnaryIntrinsic(intrinsic::nearbyint, a);
    case Fn::Add: return ir.CreateFAdd(a, b);
    case Fn::Sub: return ir.CreateFSub(a, b);
    case Fn::Mul: return ir.CreateFMul(a, b);
    case Fn::Div: return float_quotient(ir, a, b);
    case Fn::CopySign: return ir.CreateBinaryIntrinsic(intrinsic::copysign, a, b);
    case Fn::Rem: return call_library(ir, "fmod", operands);
    case Fn::Min:
    case Fn::Max: return float_extreme(ir, fn, a, b);
    case Fn::Eq: return ir.CreateFCmpOEQ(a, b);
    case Fn::Ne: return ir.CreateFCmpUNE(a, b);
    case Fn::Lt: return ir.CreateFCmpOLT(a, b);
    case Fn::Le: return ir.CreateFCmpOLE(a, b);
    case Fn::MulAdd:
      return ir.CreateIntrinsic(intrinsic::fmuladd, {a->getType()}, {a, b, operands[2]});
    default: return call_library(ir, to_string(fn), operands);
  }
}

/// Division by 0, which a Check reports, and of the lowest value by -1 would both trap.
Value* divide(Builder& ir, Fn fn, bool is_signed, Value* a, Value* b) {
  Value* one = integer_like(b, 1);
  Value* divisor = ir.CreateSelect(ir.CreateIsNull(b), one, b);
  if (!is_signed) return fn == Fn::Div ? ir.CreateUDiv(a, divisor) : ir.CreateURem(a, divisor);
  Value* negates = ir.CreateICmpEQ(b, integer_like(b, -1));
  divisor = ir.CreateSelect(negates, one, divisor);
  if (fn == Fn::Rem) return ir.CreateSRem(a, divisor);
  return ir.CreateSelect(negates, ir.CreateNeg(a), ir.CreateSDiv(a, divisor));
}

Value* shift(Builder& ir, Fn fn, bool is_signed, Value* a, Value* count) {
  Value* most = integer_like(a, a->getType()->getScalarSizeInBits() - 1);
  Value* fits = ir.CreateICmpULE(count, most);
  count = ir.CreateSelect(fits, count, most);
  if (fn == Fn::Shr && is_signed) return ir.CreateAShr(a, count);
  return ir.CreateSelect(fits, fn == Fn::Shl ? ir.CreateShl(a, count) : ir.CreateLShr(a, count),
                         integer_like(a, 0));
}

Value* apply_to_integers(Builder& ir, Fn fn, bool is_signed, Operands operands) {
  Value* a = operands.front();
  Value* b = operands.size() > 1 ? operands[1] : nullptr;
  const auto less = [&](Value* x, Value* y) {
    return is_signed ? ir.CreateICmpSLT(x, y) : ir.CreateICmpULT(x, y);
  };
  switch (fn) {
    case Fn::Neg: return ir.CreateNeg(a);
    case Fn::Abs: return ir.CreateSelect(less(a, integer_like(a, 0)), ir.CreateNeg(a), a);
    case Fn::Not: return ir.CreateNot(a);
    case Fn::Add: return ir.CreateAdd(a, b);
    case Fn::Sub: return ir.CreateSub(a, b);
    case Fn::Mul: return ir.CreateMul(a, b);
    case Fn::Div:
    case Fn::Rem: return divide(ir, fn, is_signed, a, b);
    case Fn::Min: return ir.CreateSelect(less(a, b), a, b);
    case Fn::Max: return ir.CreateSelect(less(a, b), b, a);
    case Fn::And: return ir.CreateAnd(a, b);
    case Fn::Or: return ir.CreateOr(a, b);
    case Fn::Xor: return ir.CreateXor(a, b);
    case Fn::Shl:
    case Fn::Shr: return shift(ir, fn, is_signed, a, b);
    case Fn::Eq: return ir.CreateICmpEQ(a, b);
    case Fn::Ne: return ir.CreateICmpNE(a, b);
    case Fn::Lt: return less(a, b);
    case Fn::Le: return ir.CreateNot(less(b, a));
    case Fn::MulAdd: return ir.CreateAdd(ir.CreateMul(a, b), operands[2]);
    default: unreachable("the function takes integers");
  }
}

Value* half_to_float(Builder& ir, Value* bits, DType dtype) {
  const auto lanes_of = [&](llvm::Type* element) {
    return bits->getType()->getWithNewType(element);
  };
  if (dtype == DType::F16) {
    return ir.CreateFPExt(ir.CreateBitCast(bits, lanes_of(ir.getHalfTy())),
                          lanes_of(ir.getFloatTy()));
  }
  return ir.CreateBitCast(ir.CreateShl(ir.CreateZExt(bits, lanes_of(ir.getInt32Ty())), 16),
                          lanes_of(ir.getFloatTy()));
}

Value* float_to_half(Builder& ir, Value* x, DType dtype) {
  const auto lanes_of = [&](llvm::Type* element) { return x->getType()->getWithNewType(element); };
  llvm::Type* result = lanes_of(ir.getInt16Ty());
  if (dtype == DType::F16)
    return ir.CreateBitCast(ir.CreateFPTrunc(x, lanes_of(ir.getHalfTy())), result);
  Value* bits = ir.CreateBitCast(x, lanes_of(ir.getInt32Ty()));
  Value* to_nearest_even =
      ir.CreateAdd(ir.CreateAnd(ir.CreateLShr(bits, 16), 1), integer_like(bits, 0x7FFF));
  Value* rounded = ir.CreateLShr(ir.CreateAdd(bits, to_nearest_even), 16);
  return ir.CreateTrunc(
      ir.CreateSelect(ir.CreateFCmpUNO(x, x), integer_like(bits, 0x7FC0), rounded), result);
}

Value* float_to_integer(Builder& ir, Value* x, loops::Type to) {
  const DType via = truncation_type(to.element);
  const Scalar lowest = Scalar::lowest(via);
  Value* fits = ir.CreateFCmpOLT(ir.CreateUnaryIntrinsic(intrinsic::fabs, x),
                                 llvm::ConstantFP::get(x->getType(), -lowest.to_double()));
  Value* whole = ir.CreateFPToSI(x, register_type(ir.getContext(), {via, to.lanes}));
  return ir.CreateTrunc(ir.CreateSelect(fits, whole, integer_like(whole, lowest.to_int())),
                        register_type(ir.getContext(), to));
}

}  // namespace

llvm::Type* register_type(llvm::LLVMContext& context, loops::Type type) {
  llvm::Type* element =
      llvm::Type::getIntNTy(context, type.element == DType::Bool ? 1 : 8 * size_of(type.element));
  if (type.element == DType::F32) element = llvm::Type::getFloatTy(context);
  if (type.element == DType::F64) element = llvm::Type::getDoubleTy(context);
  return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
}

llvm::Constant* literal(llvm::LLVMContext& context, DType dtype, Scalar value) {
  llvm::Type* type = register_type(context, {dtype});
  if (dtype == DType::F16) {
    return llvm::ConstantInt::get(
        type, std::bit_cast<uint16_t>(element_cast<Float16>(value.to_double())));
  }
  if (dtype == DType::BF16) {
    return llvm::ConstantInt::get(type, element_cast<BFloat16>(value.to_double()).bits);
  }
  if (is_float(dtype)) return llvm::ConstantFP::get(type, value.to_double());
  return llvm::ConstantInt::get(type, value.to_int(), !is_unsigned(dtype));
}

Value* apply(Builder& ir, Fn fn, DType dtype, Operands operands) {
  if (fn == Fn::Select) return ir.CreateSelect(operands[0], operands[1], operands[2]);
  if (is_float(dtype)) return apply_to_floats(ir, fn, operands);
  return apply_to_integers(ir, fn, !is_unsigned(dtype), operands);
}

Value* convert(Builder& ir, Value* value, loops::Type from, DType to) {
  if (from.element == to) return value;
  if (is_half(from.element)) {
    return convert(ir, half_to_float(ir, value, from.element), {DType::F32, from.lanes}, to);
  }
  if (is_half(to)) return float_to_half(ir, convert(ir, value, from, DType::F32), to);

  llvm::Type* type = register_type(ir.getContext(), {to, from.lanes});
  if (is_float(from.element)) {
    if (is_float(to)) return ir.CreateFPCast(value, type);
    if (to != DType::Bool) return float_to_integer(ir, value, {to, from.lanes});
    return ir.CreateFCmpUNE(value, llvm::Constant::getNullValue(value->getType()));
  }
  if (to == DType::Bool) return ir.CreateIsNotNull(value);
  const bool is_signed = !is_unsigned(from.element);
  if (!is_float(to)) return ir.CreateIntCast(value, type, is_signed);
  return is_signed ? ir.CreateSIToFP(value, type) : ir.CreateUIToFP(value, type);
}

}  // namespace afterglow::codegen
