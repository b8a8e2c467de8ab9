#include "serving/module.h"

#include <algorithm>

#include "graph/copy.h"
#include "quantize/tuning.h"

namespace afterglow::serving {
namespace {

void require_self_contained(const runtime::Signature& signature) {
  require<UnsupportedError>(signature.given_sizes().empty(),
                            "it has a size that is not a polynomial in its inputs' dimensions");
}

void require_graph(const std::string& why_only_declared, std::string_view action) {
  require<UnsupportedError>(
      why_only_declared.empty(),
      "the model is compiled for each call's shapes or values, so it cannot be {} "
      "until sizes= or constants= fixes them: {}",
      action, why_only_declared);
}

}  // namespace

bool Function::may_write_to(size_t input) const {
  return std::ranges::any_of(variants, [&](const compiler::Compiled& variant) {
    return variant.executable->signature().inputs.at(input).is_written;
  });
}

runtime::SizeLimits Function::limits() const {
  std::vector<runtime::Signature> signatures;
  for (const compiler::Compiled& variant : variants)
    signatures.push_back(variant.executable->signature());
  return runtime::limits_of(signatures);
}

storage::Model Module::with_state(std::vector<Slot> state) const {
  storage::Model model{.state = std::move(state), .winograd = winograd, .attachments = attachments};
  for (const Function& function : functions) {
    require_graph(function.why_only_declared, "saved or bundled");
    storage::Function& stored =
        model.functions.emplace_back(storage::Function{function.name,
                                                       {},
                                                       function.state,
                                                       function.replaced,
                                                       function.description,
                                                       function.result_names});
    for (const compiler::Compiled& variant : function.variants) {
      require_self_contained(variant.executable->signature());
      require<UnsupportedError>(variant.portable != nullptr,
                                "the model cannot be saved, because its work on constants fails");
      stored.variants.push_back(std::make_shared<const graph::Graph>(variant.portable->expanded()));
    }
  }
  return model;
}

Module compile_module(const storage::Model& model, compiler::Options options,
                      const quantize::Trial* trial) {
  options.winograd = options.winograd && model.winograd;
  if (trial != nullptr)
    std::tie(options.precision, options.probe) = std::tie(trial->precision, trial->probe);
  options.keeps_graph = !options.probe;
  const storage::Function& first = model.functions.at(0);
  if (model.functions.size() > 1 || first.variants.size() > 1 || first.specialize)
    options.weights = std::make_shared<compiler::WeightPool>();
  Module module{.initial_state = std::make_shared<const InitialState>(model.state),
                .winograd = model.winograd,
                .attachments = model.attachments};
  size_t graphs = 0;
  for (const storage::Function& stored : model.functions) {
    Function& function = module.functions.emplace_back(Function{
        stored.name, {}, stored.state, stored.replaced, stored.description, stored.result_names});
    function.why_only_declared = stored.why_only_declared;
    if (trial != nullptr) require_graph(stored.why_only_declared, "quantized");
    for (const auto& graph : stored.variants) {
      if (trial != nullptr) options.calibration = trial->calibration_of(graphs++);
      function.variants.push_back(compiler::compile(graph::clone(*graph), options));
      require_self_contained(function.variants.back().executable->signature());
    }
    if (!stored.why_only_declared.empty()) function.variants[0].report.kernels.clear();
    if (stored.specialize && trial == nullptr) {
      compiler::Options later = options;
      later.keeps_graph = false;
      function.specializations = std::make_shared<Specializations>(stored.specialize, later);
      function.preferred = stored.preferred;
    }
  }
  return module;
}

Invocation::Invocation(const Function& function, State* state,
                       std::span<const TensorView> arguments, std::span<const int64_t> given_sizes,
                       Patience patiently)
    : function_(&function), state_(function.state.empty() ? nullptr : state), inputs_(arguments) {
  if (state_ != nullptr) {
    require<InputError>(arguments.size() == function.argument_count(),
                        "expected {} tensor arguments, got {}", function.argument_count(),
                        arguments.size());
    const std::span<const Array> tensors = state_->tensors();
    with_state_.assign(arguments.begin(), arguments.end());
    for (const int64_t slot : function.state) with_state_.push_back(tensors[slot].view());
    inputs_ = with_state_;
  }
  const bool has_choice = function.variants.size() > 1 || function.specializations;
  for (; has_choice && function.why_only_declared.empty() && variant_ < function.variants.size();
       ++variant_) {
    std::optional<Sizes> sizes = signature().try_bind(inputs_, given_sizes);
    if (sizes && sizes->meet(function.preferred)) {
      sizes_ = std::move(*sizes);
      return;
    }
  }
  variant_ = 0;  // whose reasons are those of the example
  if (function.specializations && inputs_.size() == signature().inputs.size()) {
    specialized_ = function.specializations->find(inputs_);
    const auto compile = [&] { specialized_ = function.specializations->compile(inputs_); };
    if (!specialized_) patiently != nullptr ? patiently(compile) : compile();
  }
  sizes_ = signature().bind(inputs_, given_sizes);
}

std::span<const runtime::Parameter> Invocation::results() const {
  const std::span outputs(signature().outputs);
  return state_ != nullptr ? outputs.first(function_->result_count()) : outputs;
}

std::optional<Ints> Invocation::shape_of(size_t result) const {
  const TensorType& type = signature().outputs.at(result).type;
  return signature().comes_from_data(type) ? std::nullopt : std::optional(sizes_(type.shape));
}

void Invocation::run(runtime::CallFrame call) {
  call.inputs = inputs_;
  if (state_ == nullptr) {
    variant().executable->run(call, sizes_);
    return;
  }
  const size_t first = function_->result_count();
  std::vector<Array> replacements(function_->replaced.size());
  const auto replace = [&](size_t output, const Ints& shape) {
    const runtime::Parameter& slot = signature().outputs[output];
    const Buffer memory = allocate(byte_size({slot.type.dtype, to_shape(shape)}).value());
    replacements[output - first] =
        Array({slot.type.dtype, memory.get(), shape, slot.strides_for(shape)}, memory);
    return memory.get();
  };
  std::vector<std::byte*> outputs(call.outputs.begin(), call.outputs.end());
  while (outputs.size() < signature().outputs.size()) {
    const std::optional<Ints> shape = shape_of(outputs.size());
    outputs.push_back(shape ? replace(outputs.size(), *shape) : nullptr);
  }
  call.outputs = outputs;
  call.allocate = [&, for_results = std::move(call.allocate)](size_t output, const Ints& shape) {
    return output < first ? for_results(output, shape) : replace(output, shape);
  };
  call.journal = &state_->journal();
  variant().executable->run(call, sizes_);
  state_->commit(function_->replaced, std::move(replacements));
}

}  // namespace afterglow::serving
