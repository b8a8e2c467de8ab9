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

class Model {
 public:
  explicit Model(const std::string& path, int threads = 0) {
    afterglow_model* loaded = nullptr;
    check(afterglow_load(path.c_str(), threads, &loaded));
    model_.reset(loaded, afterglow_free);
  }

  std::vector<afterglow_tensor_info> inputs() const { return listed(afterglow_input); }
  std::vector<afterglow_tensor_info> outputs() const { return listed(afterglow_output); }

  std::vector<Tensor> run(const std::vector<afterglow_tensor>& inputs) const {
    std::vector<Tensor> results;
    for (const afterglow_tensor_info& output : outputs()) {
      std::vector<int64_t> shape(output.rank);
      check(afterglow_output_shape(get(), inputs.data(), inputs.size(), results.size(),
                                   shape.data()));
      results.emplace_back(output.dtype, std::move(shape));
    }
    std::vector<afterglow_tensor> views;
    for (Tensor& result : results) views.push_back(result.view());
    check(afterglow_run(get(), inputs.data(), inputs.size(), views.data(), views.size()));
    return results;
  }

  const afterglow_model* get() const { return model_.get(); }

 private:
  static void check(afterglow_status status) {
    if (status != AFTERGLOW_OK) throw Exception(status);
  }

  std::vector<afterglow_tensor_info> listed(decltype(afterglow_input) at) const {
    std::vector<afterglow_tensor_info> infos;
    while (const afterglow_tensor_info* info = at(get(), infos.size())) infos.push_back(*info);
    return infos;
  }

  std::shared_ptr<afterglow_model> model_;
};

}  // namespace v1
}  // namespace afterglow
