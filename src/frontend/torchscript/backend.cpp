// The JIT back end "glow". A lowered module stores the original module and the specs, and no
// machine code: loading it compiles again, for the CPU at hand.
#include <torch/csrc/jit/backends/backend.h>
#include <torch/csrc/jit/backends/backend_preprocess.h>

#include <map>

#include "frontend/torchscript/lowered_method.h"

namespace afterglow::torchscript {
namespace {

using MethodSpecs = c10::impl::GenericDict;

std::map<std::string, LoweredMethod> methods_of(const jit::Module& module,
                                                const MethodSpecs& specs) {
  std::map<std::string, LoweredMethod> methods;
  for (const auto& entry : specs) {
    const std::string& name = entry.key().toStringRef();
    const c10::IValue& spec = entry.value();
    require(spec.isObject() && spec.type() == c10::getCustomClassType<Ref<CompilationSpec>>(),
            "expected a CompilationSpec for {}, got {}", name, spec.type()->annotation_str());
    methods.try_emplace(name, module, name, *spec.toCustomClass<CompilationSpec>());
  }
  return methods;
}

class GlowBackend final : public jit::PyTorchBackendInterface {
 public:
  bool is_available() override { return true; }

  MethodSpecs compile(c10::IValue processed, MethodSpecs specs) override {
    methods_ = methods_of(processed.toModule(), specs);
    c10::Dict<std::string, std::string> handles;
    for (auto& [name, method] : methods_) {
      method.compile();
      handles.insert(name, name);
    }
    return c10::impl::toGenericDict(handles);
  }

  c10::impl::GenericList execute(c10::IValue handle, c10::impl::GenericList inputs) override {
    c10::impl::GenericList results(c10::AnyType::get());
    for (at::Tensor& result : methods_.at(handle.toStringRef()).run(tensors_of(inputs.vec())))
      results.emplace_back(std::move(result));
    return results;
  }

 private:
  std::map<std::string, LoweredMethod> methods_;
};

/// Errors from `compile` pass through TorchScript's interpreter, which loses their type and buries
/// their message under generated code. Those from here reach the user as they are.
c10::IValue preprocess(const jit::Module& module, const MethodSpecs& specs,
                       const jit::BackendDebugHandleGenerator& /*unused*/) {
  with_torch_errors([&] {
    for (const auto& [name, method] : methods_of(module, specs)) method.check();
  });
  return module._ivalue();
}

const jit::backend<GlowBackend> kBackend("glow");
const jit::backend_preprocess_register kPreprocess("glow", preprocess);

}  // namespace
}  // namespace afterglow::torchscript
