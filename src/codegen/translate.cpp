#include "codegen/translate.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/MDBuilder.h>

#include <unordered_map>

#include "base/error.h"
#include "base/machine_code.h"
#include "base/real.h"
#include "codegen/arithmetic.h"
#include "codegen/dot_product.h"

namespace afterglow::codegen {
namespace {

using llvm::Value;
using namespace loops;

/// The arguments of a KernelFunction.
enum Argument : uint8_t { kBuffers, kSizes, kBegin, kEnd, kScratch };

class Translator {
 public:
  Translator(const Kernel& kernel, const Target& target, llvm::Module& module)
      : target_(target),
        context_(module.getContext()),
        ir_(context_),
        values_(kernel.ids),
        types_(kernel.ids) {
    llvm::Type* pointer = ir_.getPtrTy();
    llvm::Type* i64 = ir_.getInt64Ty();
    function_ = llvm::Function::Create(
        llvm::FunctionType::get(ir_.getInt32Ty(), {pointer, pointer, i64, i64, pointer}, false),
        llvm::Function::ExternalLinkage, kEntryName, module);
    ir_.SetInsertPoint(new_block());

    for (size_t i = 0; i < kernel.sizes.size(); ++i) {
      symbols_[kernel.sizes[i].as_symbol()] = load_argument(kSizes, i64, i);
    }
    symbols_[kernel.first_task.as_symbol()] = function_->getArg(kBegin);
    symbols_[kernel.end_task.as_symbol()] = function_->getArg(kEnd);
    status_ = new_variable(ir_.getInt32Ty());
    ir_.CreateStore(ir_.getInt32(0), status_);
    unpolled_work_ = new_variable(i64);
    ir_.CreateStore(ir_.getInt64(0), unpolled_work_);
    llvm::BasicBlock* body = new_block();
    ir_.CreateBr(body);
    ir_.SetInsertPoint(body);
    translate(kernel.body);
    ir_.CreateRet(ir_.CreateLoad(ir_.getInt32Ty(), status_));
  }

  llvm::Function* function() const { return function_; }

 private:
  void translate(const Block& block) {
    for (const Statement& statement : block) {
      Value* result =
          std::visit([&](const auto& s) { return emit(s, statement.type); }, statement.operation);
      if (statement.id == kNone) continue;
      values_[statement.id] = result;
      types_[statement.id] = statement.type;
    }
  }

  // Values.

  Value* emit(const Literal& s, Type type) { return literal(context_, type.element, s.value); }

  Value* emit(const LaneNumbers& /*unused*/, Type type) {
    std::vector<llvm::Constant*> numbers(type.lanes);
    for (int lane = 0; lane < type.lanes; ++lane)
      numbers[lane] = literal(context_, type.element, lane);
    return llvm::ConstantVector::get(numbers);
  }

  Value* emit(const Evaluate& s, Type /*unused*/) { return evaluate(s.expr); }

  Value* emit(const Apply& s, Type /*unused*/) {
    std::vector<Value*> operands;
    operands.reserve(s.operands.size());
    for (const Id operand : s.operands) operands.push_back(values_[operand]);
    return apply(ir_, s.fn, types_[s.operands.back()].element, operands);
  }

  Value* emit(const Ldexp& s, Type type) {
    ensure(type == Type{DType::F32, 16}, "ldexp is AVX-512's");
    constexpr int kCurrentRounding = 4;
    Value* x = values_[s.value];
    return ir_.CreateIntrinsic(
        x->getType(), llvm::Intrinsic::x86_avx512_mask_scalef_ps_512,
        {x, values_[s.exponent], x, ir_.getInt16(0xFFFF), ir_.getInt32(kCurrentRounding)});
  }

  Value* emit(const Dot& s, Type /*unused*/) {
    return dot(ir_, target_, {types_[s.left].element, types_[s.right].element}, values_[s.sums],
               values_[s.left], values_[s.right]);
  }

  Value* emit(const Cast& s, Type type) {
    Value* x = values_[s.operand];
    switch (s.kind) {
      case Cast::Kind::Convert: return convert(ir_, x, types_[s.operand], type.element);
      case Cast::Kind::Bits: return ir_.CreateBitCast(x, register_type(context_, type));
      case Cast::Kind::Splat: return ir_.CreateVectorSplat(type.lanes, x);
    }
    unreachable();
  }

  Value* emit(const Shuffle& s, Type type) {
    Value* picked = ir_.CreateShuffleVector(values_[s.first], values_[s.second], s.picks);
    return type.lanes == 1 ? ir_.CreateExtractElement(picked, uint64_t{0}) : picked;
  }

  Value* emit(const Any& s, Type /*unused*/) { return ir_.CreateOrReduce(values_[s.lanes]); }

  Value* emit(const Bind& s, Type /*unused*/) {
    return symbols_[s.symbol.as_symbol()] = values_[s.value];
  }

  // Pointers and memory.

  Value* emit(const Parameter& s, Type /*unused*/) {
    return load_argument(kBuffers, ir_.getPtrTy(), s.position);
  }

  Value* emit(const Scratch& s, Type /*unused*/) {
    return ir_.CreatePtrAdd(function_->getArg(kScratch), evaluate(s.byte_offset));
  }

  Value* emit(const Advance& s, Type /*unused*/) { return address(s.pointer, s.offset); }

  Value* emit(const Choose& s, Type /*unused*/) {
    return ir_.CreateSelect(values_[s.condition], values_[s.if_true], values_[s.if_false]);
  }

  Value* emit(const Load& s, Type type) {
    llvm::Type* stored = memory_type(type);
    Value* at = address(s.pointer, s.offset);
    Value* mask = s.mask == kNone ? nullptr : values_[s.mask];
    // When LLVM 22 splits a load among registers, and can tell that part of a computed mask is off,
    // it may load that part without any.
    if (mask != nullptr && !llvm::isa<llvm::Constant>(mask) && needs_several_registers(type))
      mask = opaque(mask);
    Value* zero = llvm::Constant::getNullValue(stored);
    llvm::Instruction* load = nullptr;
    if (at->getType()->isVectorTy()) {
      load = ir_.CreateMaskedGather(stored, at, kUnaligned, mask, zero);
    } else if (mask != nullptr) {
      load = ir_.CreateMaskedLoad(stored, at, kUnaligned, mask, zero);
    } else {
      load = ir_.CreateAlignedLoad(stored, at, kUnaligned);
      if (s.read_only) mark_invariant(load);
    }
    return type.element == DType::Bool ? ir_.CreateIsNotNull(load) : load;
  }

  Value* emit(const Store& s, Type /*unused*/) {
    Value* value = ir_.CreateZExt(values_[s.value], memory_type(types_[s.value]));
    Value* at = address(s.pointer, s.offset);
    Value* mask = s.mask == kNone ? nullptr : values_[s.mask];
    if (at->getType()->isVectorTy()) return ir_.CreateMaskedScatter(value, at, kUnaligned, mask);
    if (mask != nullptr) {
      // LLVM 22 turns a store of narrowed integers under a constant mask with one lane into a
      // scalar store of the wide type, which overwrites the neighbours.
      if (value->getType()->isIntOrIntVectorTy()) mask = opaque(mask);
      return ir_.CreateMaskedStore(value, at, kUnaligned, mask);
    }
    return ir_.CreateAlignedStore(value, at, kUnaligned);
  }

  Value* emit(const Prefetch& s, Type /*unused*/) {
    Value* for_reading = ir_.getInt32(0);
    Value* into_l2 = ir_.getInt32(2);
    Value* data_cache = ir_.getInt32(1);
    return ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                               {address(s.pointer, s.offset), for_reading, into_l2, data_cache});
  }

  // Variables and control.

  Value* emit(const Declare& /*unused*/, Type type) {
    return new_variable(register_type(context_, type));
  }

  Value* emit(const Read& s, Type type) {
    return ir_.CreateLoad(register_type(context_, type), values_[s.variable]);
  }

  Value* emit(const Assign& s, Type /*unused*/) {
    return ir_.CreateStore(values_[s.value], values_[s.variable]);
  }

  Value* emit(const For& s, Type /*unused*/) {
    Value* begin = evaluate(s.begin);
    Value* end = evaluate(s.end);
    branch(ir_.CreateICmpSLT(begin, end), [&] {
      llvm::BasicBlock* before = ir_.GetInsertBlock();
      llvm::BasicBlock* top = new_block();
      ir_.CreateBr(top);
      ir_.SetInsertPoint(top);
      llvm::PHINode* counter = ir_.CreatePHI(ir_.getInt64Ty(), 2);
      symbols_[s.counter.as_symbol()] = counter;
      translate(s.body);
      Value* next = ir_.CreateNSWAdd(counter, ir_.getInt64(1));
      counter->addIncoming(begin, before);
      counter->addIncoming(next, ir_.GetInsertBlock());
      llvm::BasicBlock* after = new_block();
      ir_.CreateCondBr(ir_.CreateICmpNE(next, end), top, after);
      ir_.SetInsertPoint(after);
    });
    return nullptr;
  }

  Value* emit(const If& s, Type /*unused*/) {
    branch(values_[s.condition], [&] { translate(s.body); });
    return nullptr;
  }

  Value* emit(const Check& s, Type /*unused*/) {
    Value* failed = values_[s.failed];
    if (failed->getType()->isVectorTy()) failed = ir_.CreateOrReduce(failed);
    Value* before = ir_.CreateLoad(ir_.getInt32Ty(), status_);
    return ir_.CreateStore(ir_.CreateSelect(failed, ir_.getInt32(s.number), before), status_);
  }

  Value* emit(const Poll& s, Type /*unused*/) {
    constexpr int64_t kInterval = int64_t{1} << 20;
    Value* done = ir_.CreateAdd(ir_.CreateLoad(ir_.getInt64Ty(), unpolled_work_), evaluate(s.work));
    ir_.CreateStore(done, unpolled_work_);
    const auto header = [&](size_t offset) {
      Value* at = ir_.CreatePtrAdd(function_->getArg(kScratch), ir_.getInt64(offset));
      return ir_.CreateLoad(ir_.getPtrTy(), at);
    };
    llvm::BasicBlock* top = ir_.GetInsertBlock();
    branch(ir_.CreateICmpSGT(done, ir_.getInt64(kInterval)), [&] {
      ir_.CreateStore(ir_.getInt64(0), unpolled_work_);
      Value* hook = header(offsetof(ScratchHeader, should_stop));
      branch(ir_.CreateIsNotNull(hook), [&] {
        Value* answer =
            ir_.CreateCall(llvm::FunctionType::get(ir_.getInt32Ty(), {ir_.getPtrTy()}, false), hook,
                           {header(offsetof(ScratchHeader, context))});
        branch(ir_.CreateIsNotNull(answer), [&] {
          ir_.CreateRet(ir_.getInt32(0));
          ir_.SetInsertPoint(new_block());
        });
      });
    });
    // So that registers are saved around the call, and not throughout the loop.
    top->getTerminator()->setMetadata(llvm::LLVMContext::MD_prof,
                                      llvm::MDBuilder(context_).createUnlikelyBranchWeights());
    return nullptr;
  }

  // Index expressions.

  /// The constant goes last, where it can become the displacement of an instruction.
  Value* address(Id pointer, const Expr& offset) {
    llvm::Type* element = memory_type({types_[pointer].element});
    Value* base =
        ir_.CreateGEP(element, values_[pointer], evaluate(offset - offset.constant_term()));
    return ir_.CreateGEP(element, base, ir_.getInt64(offset.constant_term()));
  }

  Value* evaluate(const Expr& expr) {
    Value* sum = nullptr;
    for (const Term& term : expr.terms()) {
      Value* product = ir_.getInt64(term.coefficient);
      for (const AtomRef& factor : term.factors)
        product = combine(Fn::Mul, evaluate(*factor), product);
      sum = sum == nullptr ? product : combine(Fn::Add, sum, product);
    }
    Value* constant = ir_.getInt64(expr.constant_term());
    return sum == nullptr ? constant : combine(Fn::Add, sum, constant);
  }

  Value* evaluate(const Atom& atom) {
    if (atom.kind == Atom::Kind::Symbol) return symbols_.at(&atom);
    if (atom.kind == Atom::Kind::Truncated) return formula(*atom.real);
    Value* a = evaluate(atom.lhs);
    Value* b = evaluate(atom.rhs);
    if (atom.kind != Atom::Kind::FloorDiv) {
      return combine(atom.kind == Atom::Kind::Min ? Fn::Min : Fn::Max, a, b);
    }
    match_lanes(a, b);
    if (!always_lt(0, atom.rhs)) b = combine(Fn::Max, b, ir_.getInt64(1));
    if (always_le(0, atom.lhs)) return ir_.CreateUDiv(a, b);
    Value* sign = ir_.CreateAShr(a, 63);  // floor(a / b) is ~(~a / b) for negative a
    return ir_.CreateXor(ir_.CreateUDiv(ir_.CreateXor(a, sign), b), sign);
  }

  /// It depends on a call's sizes alone. So it is worked out once, at the start: LLVM would leave a
  /// call of the maths library in the innermost loop.
  Value* formula(const Real& real) {
    for (const auto& [known, value] : formulas_) {
      if (structural_order(known, real) == 0) return value;
    }
    const llvm::IRBuilderBase::InsertPointGuard guard(ir_);
    ir_.SetInsertPoint(function_->getEntryBlock().getTerminator());
    Value* value = truncated(evaluate(real));
    formulas_.emplace_back(real, value);
    return value;
  }

  Value* evaluate(const Real& real) {
    if (const std::optional<double> number = real.number())
      return literal(context_, DType::F64, *number);
    if (const Expr* integer = real.integer())
      return ir_.CreateSIToFP(evaluate(*integer), ir_.getDoubleTy());
    std::vector<Value*> operands;
    for (const Real& operand : real.operands()) operands.push_back(evaluate(operand));
    return apply(ir_, real.fn(), DType::F64, operands);
  }

  Value* truncated(Value* real) {
    Value* whole = ir_.CreateIntrinsic(ir_.getInt64Ty(), llvm::Intrinsic::fptosi_sat, {real});
    return combine(Fn::Max, combine(Fn::Min, whole, ir_.getInt64(Range::kInfinity)),
                   ir_.getInt64(-Range::kInfinity));
  }

  Value* combine(Fn fn, Value* a, Value* b) {
    match_lanes(a, b);
    return apply(ir_, fn, DType::I64, std::array{a, b});
  }

  void match_lanes(Value*& a, Value*& b) {
    const auto widen = [&](Value*& x, const Value* like) {
      const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(like->getType());
      if (vector != nullptr && !x->getType()->isVectorTy()) {
        x = ir_.CreateVectorSplat(vector->getNumElements(), x);
      }
    };
    widen(a, b);
    widen(b, a);
  }

  // Plumbing.

  llvm::Type* memory_type(Type type) {
    return register_type(context_,
                         type.element == DType::Bool ? Type{DType::U8, type.lanes} : type);
  }

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(context_, "", function_); }

  Value* new_variable(llvm::Type* type) {
    llvm::BasicBlock& entry = function_->getEntryBlock();
    return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  }

  Value* load_argument(Argument array, llvm::Type* type, uint64_t position) {
    return ir_.CreateLoad(type, ir_.CreateConstGEP1_64(type, function_->getArg(array), position));
  }

  bool needs_several_registers(Type type) const {
    const int64_t narrower = target_.has("avx2") ? 32 : 16;
    return type.lanes * size_of(type.element) > (target_.has("avx512f") ? 64 : narrower);
  }

  /// The same mask, of which LLVM knows nothing.
  Value* opaque(Value* mask) {
    llvm::Type* word = ir_.getInt64Ty();
    llvm::Type* bits = ir_.getIntNTy(mask->getType()->getPrimitiveSizeInBits());
    auto* identity =
        llvm::InlineAsm::get(llvm::FunctionType::get(word, {word}, false), "", "=r,0", false);
    Value* hidden = ir_.CreateCall(identity, {ir_.CreateZExt(ir_.CreateBitCast(mask, bits), word)});
    return ir_.CreateBitCast(ir_.CreateTrunc(hidden, bits), mask->getType());
  }

  void mark_invariant(llvm::Instruction* load) {
    load->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(context_, {}));
  }

  void branch(Value* condition, llvm::function_ref<void()> body) {
    llvm::BasicBlock* taken = new_block();
    llvm::BasicBlock* after = new_block();
    ir_.CreateCondBr(condition, taken, after);
    ir_.SetInsertPoint(taken);
    body();
    ir_.CreateBr(after);
    after->moveAfter(ir_.GetInsertBlock());
    ir_.SetInsertPoint(after);
  }

  /// Callers' tensors may start anywhere, and on these CPUs the promise would buy nothing.
  static inline const llvm::Align kUnaligned{};

  const Target& target_;
  llvm::LLVMContext& context_;
  llvm::IRBuilder<> ir_;
  llvm::Function* function_;
  Value* status_;
  Value* unpolled_work_;
  std::vector<Value*> values_;  // by Id
  std::vector<Type> types_;
  std::unordered_map<const Atom*, Value*> symbols_;
  std::vector<std::pair<Real, Value*>> formulas_;
};

}  // namespace

llvm::Function* translate(const Kernel& kernel, const Target& target, llvm::Module& module) {
  return Translator(kernel, target, module).function();
}

}  // namespace afterglow::codegen
