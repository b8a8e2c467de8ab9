// A compiled model: named functions that share their weights and their slots of state. Compiling
// and loading both make one, and both the C API and Python call it through Invocation.
#pragma once

#include <optional>

#include "runtime/compiled.h"
#include "runtime/size_limits.h"
#include "serving/state.h"

namespace afterglow::serving {

/// The code for calls that none of a function's variants serves, compiled as they come. Any number
/// of threads may use it at once.
class Specializations {
 public:
  Specializations() = default;
  Specializations(const Specializations&) = delete;
  Specializations& operator=(const Specializations&) = delete;
  virtual ~Specializations() = default;

  /// Null if there is none yet.
  virtual std::shared_ptr<const runtime::Compiled> find(std::span<const TensorView> inputs) = 0;
  /// Calls that have theirs go on meanwhile.
  virtual std::shared_ptr<const runtime::Compiled> compile(std::span<const TensorView> inputs) = 0;
};

/// A storage::Function, compiled for this CPU.
struct Function {
  std::string name;
  std::vector<runtime::Compiled> variants;
  Ints state;
  Ints replaced;
  std::string description;
  std::vector<std::string> result_names;
  /// As in storage::Function. The first may be null.
  std::shared_ptr<Specializations> specializations;
  std::vector<Condition> preferred;
  std::string why_only_declared;

  /// The first variant's, with the state's tensors at the end.
  const runtime::Signature& signature() const { return variants.at(0).executable->signature(); }
  size_t argument_count() const { return signature().inputs.size() - state.size(); }
  size_t result_count() const { return signature().outputs.size() - replaced.size(); }
  bool may_write_to(size_t input) const;
  runtime::SizeLimits limits() const;
};

/// Immutable, so any number of threads may use it at once.
struct Module {
  std::vector<Function> functions;
  /// Null if the caller keeps the state, as PyTorch does in a model's buffers.
  std::shared_ptr<const InitialState> initial_state;
  bool winograd = true;
  Attachments attachments;
  /// One that was compiled ahead has only its code.
  bool has_graphs = true;
};

/// One call of a function. Making it checks the arguments and picks the variant, so that the caller
/// can make room for the results.
class Invocation {
 public:
  /// Runs work that takes long, such as compiling.
  using Patience = void (*)(const std::function<void()>& work);

  /// The caller has the turn at `state`. If that is null, the arguments end in the function's
  /// state, and the results in what it replaces.
  Invocation(const Function& function, State* state, std::span<const TensorView> arguments,
             std::span<const int64_t> given_sizes = {}, Patience patiently = nullptr);

  /// 0 for a specialization.
  size_t variant_number() const { return variant_; }
  bool is_specialized() const { return specialized_ != nullptr; }
  const runtime::Compiled& variant() const {
    return specialized_ ? *specialized_ : function_->variants[variant_];
  }
  std::span<const runtime::Parameter> results() const;
  /// After `run`, also those that come from the data.
  const Sizes& sizes() const { return sizes_; }
  /// Nothing if it comes from the data.
  std::optional<Ints> shape_of(size_t result) const;

  /// The call's inputs are filled in here, and its outputs are the results.
  void run(runtime::CallFrame call);

 private:
  const runtime::Signature& signature() const { return variant().executable->signature(); }

  const Function* function_;
  State* state_;
  std::vector<TensorView> with_state_;
  std::span<const TensorView> inputs_;
  size_t variant_ = 0;
  std::shared_ptr<const runtime::Compiled> specialized_;
  Sizes sizes_;
};

}  // namespace afterglow::serving
