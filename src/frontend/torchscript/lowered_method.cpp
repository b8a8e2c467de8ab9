#include "frontend/torchscript/lowered_method.h"

#include <algorithm>

#include "frontend/torchscript/fused_group.h"
#include "frontend/torchscript/fuser.h"

namespace afterglow::torchscript {
namespace {

Tensors returned_tensors(const c10::IValue& result) {
  return result.isTensor() ? Tensors{result.toTensor()}
                           : tensors_of(result.toTupleRef().elements().vec());
}

CompileMode mode_of(const CompilationSpec& spec, const CompilationGroupSettings& group) {
  return {spec.settings->glow_backend,
          {group.convert_to_fp16, group.clip_fp16, group.skip_bias_fp32tofp16_convert}};
}

FuserOptions overridden(FuserOptions options, const FuserSettings& own) {
  const auto take = [](int64_t& option, int64_t value) { option = value < 0 ? option : value; };
  take(options.min_group_size, own.min_fusion_group_size);
  take(options.max_merge_size, own.max_fusion_merge_size);
  take(options.start_index, own.fusion_start_index);
  take(options.end_index, own.fusion_end_index);
  options.blocklist.insert(own.op_blacklist.begin(), own.op_blacklist.end());
  return options;
}

bool fits_within(TensorSpec given, const TensorSpec& bound) {
  const bool is_smaller = std::ranges::equal(given.shape, bound.shape, std::less_equal());
  given.shape = bound.shape;
  return is_smaller && given == bound;
}

}  // namespace

LoweredMethod::LoweredMethod(jit::Module module, const std::string& name,
                             const CompilationSpec& spec)
    : module_(std::move(module)),
      name_(name),
      default_mode_(mode_of(spec, *spec.default_compilation_group_settings)),
      sets_are_upper_bounds_(spec.settings->use_max_size_compilation) {
  spec.validate();
  parse_backend(default_mode_.backend);
  const std::optional<jit::Method> method = module_.find_method(name);
  if (!method) fail("the module has no method '{}'", name);
  module_.eval();  // it is the lowered module's own copy
  graph_ = method->graph()->copy();
  inline_calls(*graph_);
  read_parameters(method->function().getSchema());

  if (spec.settings->enable_fuser) {
    fuse(graph_, overridden(settings_.fuser, *spec.fuser_settings));
    pin_compile_mode(*graph_, default_mode_);
    fused_.emplace(graph_, name);
  } else {
    read_input_sets(spec);
  }
}

void LoweredMethod::read_parameters(const c10::FunctionSchema& schema) {
  for (const c10::Argument& argument : trimmed(schema.arguments(), 1, 0)) {
    require(is_tensor_type(argument.type()),
            "a lowered method takes only tensors, but '{}' of {} is {}", argument.name(), name_,
            argument.type()->annotation_str());
    parameters_.push_back(argument.name());
  }
  const c10::TypePtr& returned = schema.returns().at(0).type();
  require(
      is_tensor_type(returned) || (returned->kind() == c10::TypeKind::TupleType &&
                                   std::ranges::all_of(returned->containedTypes(), is_tensor_type)),
      "a lowered method returns a tensor or a tuple of tensors, but {} returns {}", name_,
      returned->annotation_str());
}

void LoweredMethod::read_input_sets(const CompilationSpec& spec) {
  for (const Ref<CompilationGroup>& group : spec.compilation_groups) {
    for (const auto& set : group->input_sets) {
      require(set.size() == parameters_.size(), "{} takes {} tensors, but an input set has {}",
              name_, parameters_.size(), set.size());
      Variant variant{.mode = mode_of(spec, *group->settings)};
      for (const Ref<InputSpec>& input : set) variant.inputs.push_back(input->tensor);
      require(std::ranges::count(variants_, variant.inputs, &Variant::inputs) == 0,
              "duplicate input set for {}: {}", name_, fmt::join(variant.inputs, "; "));
      variants_.push_back(std::move(variant));
    }
  }
}

void LoweredMethod::check() const {
  for (const Variant& variant : variants_) import_for(variant.inputs);
}

void LoweredMethod::compile() {
  for (Variant& variant : variants_) variant.code = compile_for(variant.inputs, variant.mode);
}

ImportedGraph LoweredMethod::import_for(const Specs& inputs) const {
  GraphImport source;
  std::vector<c10::IValue> arguments{module_._ivalue()};
  for (size_t i = 0; i < inputs.size(); ++i)
    arguments.push_back(source.input(parameters_[i], inputs[i]));
  return source.finish(returned_tensors(source.run(*graph_, arguments).at(0)));
}

std::shared_ptr<const CompiledGraph> LoweredMethod::compile_for(const Specs& inputs,
                                                                const CompileMode& mode) const {
  return std::make_shared<const CompiledGraph>(import_for(inputs), mode, settings_);
}

Tensors LoweredMethod::run(const Tensors& inputs) const {
  require<InputError>(inputs.size() == parameters_.size(), "expected {} tensors, got {}",
                      parameters_.size(), inputs.size());
  const at::NoGradGuard inference_only;
  if (fused_) return interpret(*fused_, inputs);
  require(!is_being_traced(),
          "make_fx, torch.export, fake tensors and torch.func cannot see into a lowered module; "
          "give them the original one");
  Specs given;
  for (size_t i = 0; i < inputs.size(); ++i)
    given.push_back(TensorSpec::of(inputs[i], parameters_[i]));
  return code_for(given)->run(inputs, [this](const Tensors& copies) {
    return interpret(jit::Code(graph_, name_), copies);
  });
}

std::shared_ptr<const CompiledGraph> LoweredMethod::code_for(const Specs& given) const {
  if (const auto exact = std::ranges::find(variants_, given, &Variant::inputs);
      exact != variants_.end())
    return exact->code;

  const auto bound = std::ranges::find_if(variants_, [&](const Variant& variant) {
    return sets_are_upper_bounds_ && std::ranges::equal(given, variant.inputs, fits_within);
  });
  if (bound != variants_.end() || settings_.lazy_compile || current_settings().lazy_compile) {
    const CompileMode& mode = bound == variants_.end() ? default_mode_ : bound->mode;
    return compiled_on_demand_.get(
        given, [&] { return compile_for(given, mode); }, [](const auto&) { return false; });
  }

  std::string message = fmt::format("no compiled input set of {} matches the call", name_);
  for (const Variant& variant : variants_) {
    const size_t i = std::ranges::mismatch(given, variant.inputs).in1 - given.begin();
    message += fmt::format("\n  - argument '{}': expected {}, got {}", parameters_[i],
                           variant.inputs[i], given[i]);
  }
  throw InputError(message);
}

Tensors LoweredMethod::interpret(const jit::Code& code, const Tensors& inputs) const {
  jit::Stack stack{module_._ivalue()};
  stack.insert(stack.end(), inputs.begin(), inputs.end());
  jit::InterpreterState(code).run(stack);
  return returned_tensors(stack.at(0));
}

}  // namespace afterglow::torchscript
