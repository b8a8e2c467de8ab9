// Between PyTorch's tensors and errors and Afterglow's.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <string_view>

#include "base/error.h"
#include "base/strided.h"
#include "frontend/aten/tensor.h"

namespace afterglow::torchscript {

using Tensors = std::vector<at::Tensor>;

Tensors tensors_of(const std::vector<c10::IValue>& values);

/// Whether it is a Python number that a trace has made a tensor of. Those promote as numbers do.
bool is_boxed_number(const c10::IValue& value);

/// What compiled code may assume about a tensor.
struct TensorSpec {
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  Ints shape;
  // A quantized tensor's.
  double scale = 0;
  int64_t zero_point = 0;

  /// Throws InputError, naming the tensor `name`, unless it is a plain tensor on the CPU.
  static TensorSpec of(const at::Tensor& tensor, std::string_view name);

  /// Of a value in the graph. `quantization` is null or empty for a plain one.
  static TensorSpec of(const TensorType& stored, const aten::Quantization* quantization);

  /// The type of the stored elements. Throws UnsupportedError for one that we lack.
  TensorType stored_type() const;
  /// A new, uninitialised tensor.
  at::Tensor allocate() const;

  bool operator==(const TensorSpec&) const = default;
};

std::string to_string(const TensorSpec& spec);

/// For a tensor that has a TensorSpec and no negation pending. Valid while it is not reshaped.
TensorView view_of(const at::Tensor& tensor);

/// Whether make_fx, export, a fake mode or torch.func is at work on this thread. They would not see
/// what compiled code does.
bool is_being_traced();

/// Runs `body`, and turns our errors into those that PyTorch shows as the same Python classes.
template <typename Body>
decltype(auto) with_torch_errors(const Body& body) {
  try {
    return body();
  } catch (const IndexError& error) {
    C10_THROW_ERROR(IndexError, error.what());
  }
}

}  // namespace afterglow::torchscript
