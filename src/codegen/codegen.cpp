#include "codegen/codegen.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include <atomic>
#include <future>
#include <mutex>

#include "base/error.h"
#include "codegen/link.h"
#include "codegen/translate.h"

namespace afterglow::codegen {
namespace {

#if LLVM_VERSION_MAJOR >= 21
using TripleArgument = llvm::Triple;
#else
using TripleArgument = std::string;
#endif

/// LLVM for one target, on one thread.
class Backend {
 public:
  explicit Backend(const loops::Target& target)
      : target_(&target),
        triple_(target.architecture == loops::Architecture::Arm ? "aarch64-unknown-linux-gnu"
                                                                : "x86_64-unknown-linux-gnu") {
    static std::once_flag registered;
    std::call_once(registered, [] {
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
                      const std::string& name = kEntryName) {
    llvm::LLVMContext context;
    context.setDiscardValueNames(true);
    llvm::Module module("afterglow", context);
    module.setTargetTriple(triple_);
    module.setDataLayout(machine_->createDataLayout());

    llvm::Function* function = translate(kernel, *target_, module);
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
    llvm::legacy::PassManager passes;
    passes.add(new llvm::TargetLibraryInfoWrapperPass(machine_->getTargetTriple()));
    passes.add(llvm::createTargetTransformInfoWrapperPass(machine_->getTargetIRAnalysis()));
    passes.add(llvm::createPromoteMemoryToRegisterPass());
    passes.add(llvm::createEarlyCSEPass());
    passes.add(llvm::createCFGSimplificationPass());
    passes.add(llvm::createLICMPass());
    passes.add(llvm::createEarlyCSEPass());

    llvm::SmallString<0> bytes;
    llvm::raw_svector_ostream stream(bytes);
    ensure(!machine_->addPassesToEmitFile(passes, stream, nullptr, output), "LLVM can emit code");
    passes.run(module);
    return std::string(bytes);
  }

 private:
  const loops::Target* target_;
  TripleArgument triple_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

void in_parallel(size_t count, const loops::Target& target, int threads,
                 const std::function<void(Backend&, size_t)>& job) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    Backend backend(target);
    for (size_t i = next++; i < count; i = next++) job(backend, i);
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < std::min<size_t>(threads, count); ++i) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

std::vector<MachineCode> generate(std::span<const loops::Kernel* const> kernels,
                                  const loops::Target& target, int threads) {
  std::vector<MachineCode> code(kernels.size());
  in_parallel(kernels.size(), target, threads, [&](Backend& backend, size_t i) {
    code[i] = link(backend.compile(*kernels[i], llvm::CodeGenFileType::ObjectFile), kEntryName);
  });
  return code;
}

std::vector<std::string> generate_objects(std::span<const loops::Kernel* const> kernels,
                                          const loops::Target& target, std::string_view prefix,
                                          int threads) {
  std::vector<std::string> objects(kernels.size());
  in_parallel(kernels.size(), target, threads, [&](Backend& backend, size_t i) {
    objects[i] = backend.compile(*kernels[i], llvm::CodeGenFileType::ObjectFile,
                                 fmt::format("{}{}", prefix, i));
  });
  return objects;
}

std::string digest(std::string_view bytes) {
  return llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(bytes)), true);
}

std::string assembly(const loops::Kernel& kernel, const loops::Target& target) {
  return Backend(target).compile(kernel, llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace afterglow::codegen
