#include "torchscript/lowered_method.h"

#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <algorithm>

namespace afterglow::torchscript {
namespace {

bool is_tensor_type(const c10::TypePtr& type) { return type->kind() == c10::TypeKind::TensorType; }

std::vector<at::Tensor> returned_tensors(const c10::IValue& result) {
  if (result.isTensor()) return {result.toTensor()};
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& item : result.toTupleRef().elements()) tensors.push_back(item.toTensor());
  return tensors;
}

}  // namespace

LoweredMethod::LoweredMethod(jit::Module module, const std::string& name,
                             const CompilationSpec& spec)
    : module_(std::move(module)), name_(name) {
  spec.validate();
  backend_ = parse_backend(spec.settings->glow_backend);
  const std::optional<jit::Method> method = module_.find_method(name);
  if (!method) fail("the module has no method '{}'", name);
  graph_ = method->graph()->copy();
  // While a module is being loaded the optimiser is off, and then only one level is inlined.
  const jit::GraphOptimizerEnabledGuard optimizer_on(true);
  jit::Inline(*graph_);

  const c10::FunctionSchema& schema = method->function().getSchema();
  for (const c10::Argument& argument : trimmed(schema.arguments(), 1, 0)) {
    require(is_tensor_type(argument.type()),
            "a lowered method takes only tensors, but '{}' of {} is {}", argument.name(), name,
            argument.type()->annotation_str());
    parameters_.push_back(argument.name());
  }
  const c10::TypePtr returned = schema.returns().at(0).type();
  require(
      is_tensor_type(returned) || (returned->kind() == c10::TypeKind::TupleType &&
                                   std::ranges::all_of(returned->containedTypes(), is_tensor_type)),
      "a lowered method returns a tensor or a tuple of tensors, but {} returns {}", name,
      returned->annotation_str());

  for (const Ref<CompilationGroup>& group : spec.compilation_groups) {
    for (const auto& set : group->input_sets) {
      require(set.size() == parameters_.size(), "{} takes {} tensors, but an input set has {}",
              name, parameters_.size(), set.size());
      Variant variant;
      for (const Ref<InputSpec>& input : set) variant.inputs.push_back(input->tensor);
      require(std::ranges::count(variants_, variant.inputs, &Variant::inputs) == 0,
              "duplicate input set for {}: {}", name, fmt::join(variant.inputs, "; "));
      variants_.push_back(std::move(variant));
    }
  }
}

void LoweredMethod::check() const {
  for (const Variant& variant : variants_) import_for(variant.inputs);
}

void LoweredMethod::compile() {
  const auto options = compiler::Options::from_environment(backend_);
  for (Variant& variant : variants_) {
    variant.code = std::make_shared<const CompiledGraph>(import_for(variant.inputs), options);
  }
}

ImportedGraph LoweredMethod::import_for(const std::vector<TensorSpec>& inputs) const {
  GraphImport source(/*eval_mode=*/true);
  std::vector<c10::IValue> arguments{module_._ivalue()};
  for (size_t i = 0; i < inputs.size(); ++i)
    arguments.push_back(source.input(parameters_[i], inputs[i]));
  return source.finish(returned_tensors(source.run(*graph_, arguments).at(0)));
}

std::vector<at::Tensor> LoweredMethod::run(const std::vector<at::Tensor>& inputs) const {
  require<InputError>(inputs.size() == parameters_.size(), "expected {} tensors, got {}",
                      parameters_.size(), inputs.size());
  std::vector<TensorSpec> given;
  for (size_t i = 0; i < inputs.size(); ++i)
    given.push_back(TensorSpec::of(inputs[i], parameters_[i]));
  const auto variant = std::ranges::find(variants_, given, &Variant::inputs);
  if (variant == variants_.end()) no_match(given);
  return variant->code->run(inputs);
}

void LoweredMethod::no_match(const std::vector<TensorSpec>& given) const {
  std::string message = fmt::format("no compiled input set of {} matches the call", name_);
  for (const Variant& variant : variants_) {
    const size_t i = std::ranges::mismatch(given, variant.inputs).in1 - given.begin();
    message += fmt::format("\n  - argument '{}': expected {}, got {}", parameters_[i],
                           variant.inputs[i], given[i]);
  }
  throw InputError(message);
}

}  // namespace afterglow::torchscript
