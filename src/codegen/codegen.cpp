#include "codegen/codegen.h"

#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/CodeGen/Passes.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include <memory>
#include <mutex>
#include <new>

#include "base/error.h"
#include "base/room.h"
#include "codegen/link.h"
#include "codegen/translate.h"

namespace afterglow::codegen {
namespace {

#if LLVM_VERSION_MAJOR >= 21
using TripleArgument = llvm::Triple;
#else
using TripleArgument = std::string;
#endif

/// LLVM's own switch for its scheduler is global.
class Passes final : public llvm::legacy::PassManager {
 public:
  explicit Passes(const Target& target) : schedules_(target.is_rescheduled) {}

  void add(llvm::Pass* given) override {
    std::unique_ptr<llvm::Pass> pass(given);
    if (schedules_ || pass->getPassID() != &llvm::MachineSchedulerID)
      PassManager::add(pass.release());
  }

 private:
  bool schedules_;
};

/// All that LLVM holds while it compiles one kernel.
class Backend {
 public:
  explicit Backend(const Target& target)
      : target_(&target),
        triple_(target.architecture == Architecture::Arm ? "aarch64-unknown-linux-gnu"
                                                         : "x86_64-unknown-linux-gnu") {
    static std::once_flag registered;
    std::call_once(registered, [] {
      llvm::install_bad_alloc_error_handler(
          [](void*, const char*, bool) { throw std::bad_alloc(); });
      LLVMInitializeX86TargetInfo();
      LLVMInitializeX86Target();
      LLVMInitializeX86TargetMC();
      LLVMInitializeX86AsmPrinter();
      LLVMInitializeAArch64TargetInfo();
      LLVMInitializeAArch64Target();
      LLVMInitializeAArch64TargetMC();
      LLVMInitializeAArch64AsmPrinter();
    });
    std::string error;
    const llvm::Target* architecture = llvm::TargetRegistry::lookupTarget(triple_, error);
    if (architecture == nullptr) unreachable(error);
    const std::string features =
        target.features.empty() ? "" : fmt::format("+{}", fmt::join(target.features, ",+"));
    // No fast-math: only an explicit MulAdd may become a fused multiply-add.
    llvm::TargetOptions options;
    options.MCOptions.AsmVerbose = true;  // marks loops and spills in the text
    machine_.reset(architecture->createTargetMachine(triple_, target.llvm_cpu, features, options,
                                                     llvm::Reloc::PIC_, llvm::CodeModel::Small,
                                                     llvm::CodeGenOptLevel::Default));
  }

  std::string compile(const loops::Kernel& kernel, llvm::CodeGenFileType output,
                      const std::string& name) {
    context_.setDiscardValueNames(true);
    module_.setTargetTriple(triple_);
    module_.setDataLayout(machine_->createDataLayout());

    llvm::Function* function = translate(kernel, *target_, module_);
    function->setName(name);
    function->setVisibility(llvm::GlobalValue::HiddenVisibility);
    const std::string vector_bits = fmt::to_string(8 * target_->vector_bytes);
    function->addFnAttr("prefer-vector-width", vector_bits);
    function->addFnAttr("min-legal-vector-width", vector_bits);
    function->addFnAttr(llvm::Attribute::NoUnwind);
    function->setAlignment(llvm::Align(64));
    std::string problems;
    llvm::raw_string_ostream report(problems);
    if (llvm::verifyFunction(*function, &report)) unreachable(problems);

    // The loops arrive tiled, unrolled and vectorised. All that is left for the optimiser is to put
    // variables in registers and to share and hoist index arithmetic.
    passes_.add(new llvm::TargetLibraryInfoWrapperPass(machine_->getTargetTriple()));
    passes_.add(llvm::createTargetTransformInfoWrapperPass(machine_->getTargetIRAnalysis()));
    passes_.add(llvm::createPromoteMemoryToRegisterPass());
    passes_.add(llvm::createEarlyCSEPass());
    passes_.add(llvm::createCFGSimplificationPass());
    passes_.add(llvm::createLICMPass());
    passes_.add(llvm::createEarlyCSEPass());

    ensure(!machine_->addPassesToEmitFile(passes_, stream_, nullptr, output), "LLVM can emit code");
    passes_.run(module_);
    return std::string(bytes_);
  }

 private:
  const Target* target_;
  TripleArgument triple_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::LLVMContext context_;
  llvm::Module module_{"afterglow", context_};
  llvm::SmallString<0> bytes_;
  llvm::raw_svector_ostream stream_{bytes_};
  Passes passes_{*target_};
};

/// LLVM is not written for exceptions, so it is entered only with memory to spare. If that runs out
/// all the same, its objects may be half built, and are abandoned.
std::string compile(const loops::Kernel& kernel, const Target& target, llvm::CodeGenFileType output,
                    const std::string& name = kEntryName) {
  constexpr int64_t kLeastRoom = int64_t{8} << 20;
  constexpr int64_t kRoomPerValue = 2048;
  if (!has_room(kLeastRoom + (kernel.ids * kRoomPerValue))) throw std::bad_alloc();
  auto backend = std::make_unique<Backend>(target);
  try {
    return backend->compile(kernel, output, name);
  } catch (const std::bad_alloc&) {
    [[maybe_unused]] const Backend* abandoned = backend.release();
    throw;
  }
}

}  // namespace

MachineCode generate(const loops::Kernel& kernel, const Target& target) {
  return link(generate_object(kernel, target, kEntryName), kEntryName);
}

std::string generate_object(const loops::Kernel& kernel, const Target& target,
                            const std::string& name) {
  return compile(kernel, target, llvm::CodeGenFileType::ObjectFile, name);
}

std::string assembly(const loops::Kernel& kernel, const Target& target) {
  return compile(kernel, target, llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace afterglow::codegen
