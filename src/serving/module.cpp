#include "serving/module.h"

#include <algorithm>

namespace afterglow::serving {

bool Function::may_write_to(size_t input) const {
  return std::ranges::any_of(variants, [&](const runtime::Compiled& variant) {
    return variant.executable->signature().inputs.at(input).is_written;
  });
}

runtime::SizeLimits Function::limits() const {
  std::vector<runtime::Signature> signatures;
  for (const runtime::Compiled& variant : variants)
    signatures.push_back(variant.executable->signature());
  return runtime::limits_of(signatures);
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
