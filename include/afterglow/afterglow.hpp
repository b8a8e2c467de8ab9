// The C API with ownership and exceptions. Needs C++17.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "afterglow/afterglow.h"

namespace afterglow {
inline namespace v1 {

class Exception : public std::runtime_error {
 public:
  explicit Exception(afterglow_status status)
      : std::runtime_error(afterglow_last_error()), status_(status) {}
  afterglow_status status() const { return status_; }

 private:
  afterglow_status status_;
};

/// Row-major elements of its own, which start as zeros.
class Tensor {
 public:
  Tensor(afterglow_dtype dtype, std::vector<int64_t> shape)
      : dtype_(dtype), shape_(std::move(shape)) {
    size_t bytes = afterglow_dtype_size(dtype);
    for (const int64_t size : shape_) {
      if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
        throw std::length_error("a tensor's size is negative or too large");
    }
    bytes_.resize(bytes);
  }

  afterglow_dtype dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  size_t size() const { return bytes_.size() / afterglow_dtype_size(dtype_); }

  template <typename T>
  T* data() {
    return reinterpret_cast<T*>(bytes_.data());
  }
  template <typename T>
  const T* data() const {
    return reinterpret_cast<const T*>(bytes_.data());
  }

  afterglow_tensor view() { return {dtype_, shape_.size(), shape_.data(), bytes_.data()}; }

 private:
  afterglow_dtype dtype_;
  std::vector<int64_t> shape_;
  std::vector<unsigned char> bytes_;
};

namespace detail {

inline void check(afterglow_status status) {
  if (status != AFTERGLOW_OK) throw Exception(status);
}

}  // namespace detail

/// The buffers of one sequence. `Model::new_state` makes one.
class State {
 public:
  State(const State& other) {
    afterglow_state* copy = nullptr;
    detail::check(afterglow_state_copy(other.get(), &copy));
    state_.reset(copy);
  }
  State(State&&) = default;
  State& operator=(State other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~State() = default;

  void reset() { detail::check(afterglow_state_reset(state_.get())); }

  afterglow_state* get() { return state_.get(); }
  const afterglow_state* get() const { return state_.get(); }

 private:
  friend class Model;
  explicit State(afterglow_state* state) { state_.reset(state); }

  std::unique_ptr<afterglow_state, void (*)(afterglow_state*)> state_{nullptr,
                                                                      afterglow_state_free};
};

class Model {
 public:
  explicit Model(const std::string& path, int threads = 0)
      : Model(afterglow_load_with_pool, path, {threads, nullptr, nullptr}) {}

  static Model load(const std::string& path, const afterglow_thread_pool& pool) {
    return {afterglow_load_with_pool, path, pool};
  }
  /// Of an .agx file, which holds machine code.
  static Model load_compiled(const std::string& path, const afterglow_thread_pool& pool = {}) {
    return {afterglow_load_compiled, path, pool};
  }

  std::vector<std::string> functions() const {
    std::vector<std::string> names;
    while (const char* name = afterglow_function_name(get(), names.size()))
      names.emplace_back(name);
    return names;
  }

  /// The same model, but standing for another of its functions.
  Model function(const std::string& name) const {
    Model other = *this;
    other.model_ = {model_, afterglow_function(get(), name.c_str())};
    if (!other.model_) throw std::out_of_range("the model has no function '" + name + "'");
    return other;
  }

  std::vector<afterglow_tensor_info> inputs() const { return listed(afterglow_input); }
  std::vector<afterglow_tensor_info> outputs() const { return listed(afterglow_output); }

  State new_state() const {
    afterglow_state* state = nullptr;
    detail::check(afterglow_state_create(get(), &state));
    return State(state);
  }

  std::vector<Tensor> run(const std::vector<afterglow_tensor>& inputs) const {
    return call(inputs, nullptr);
  }
  std::vector<Tensor> run(const std::vector<afterglow_tensor>& inputs, State& state) const {
    return call(inputs, state.get());
  }

  const afterglow_model* get() const { return model_.get(); }

 private:
  Model(decltype(afterglow_load_compiled) load, const std::string& path,
        const afterglow_thread_pool& pool) {
    afterglow_model* loaded = nullptr;
    detail::check(load(path.c_str(), &pool, &loaded));
    model_.reset(loaded, afterglow_free);
  }

  std::vector<Tensor> call(const std::vector<afterglow_tensor>& inputs,
                           afterglow_state* state) const {
    const auto allocate = [](void* context, size_t position,
                             const afterglow_tensor_info* output) -> void* {
      Tensor& result = (*static_cast<std::vector<Tensor>*>(context))[position];
      try {
        result = Tensor(output->dtype, {output->shape, output->shape + output->rank});
      } catch (const std::exception&) {
        return nullptr;
      }
      return result.data<void>();
    };
    std::vector<Tensor> results(afterglow_output_count(get()), Tensor(AFTERGLOW_BOOL, {0}));
    detail::check(afterglow_call(get(), state, inputs.data(), inputs.size(), allocate, &results));
    return results;
  }

  std::vector<afterglow_tensor_info> listed(decltype(afterglow_input) at) const {
    std::vector<afterglow_tensor_info> infos;
    while (const afterglow_tensor_info* info = at(get(), infos.size())) infos.push_back(*info);
    return infos;
  }

  std::shared_ptr<const afterglow_model> model_;
};

}  // namespace v1
}  // namespace afterglow
