#include "frontend/torchscript/tensors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/_empty_affine_quantized.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "frontend/aten/argument.h"

namespace afterglow::torchscript {
namespace {

std::optional<DType> stored_dtype(c10::ScalarType dtype) {
  return aten::dtype_from_torch(static_cast<int64_t>(c10::toUnderlying(dtype)));
}

}  // namespace

Tensors tensors_of(const std::vector<c10::IValue>& values) {
  Tensors tensors;
  for (const c10::IValue& value : values) tensors.push_back(value.toTensor());
  return tensors;
}

bool is_boxed_number(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() &&
         value.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
}

TensorSpec TensorSpec::of(const at::Tensor& tensor, std::string_view name) {
  const auto expect = [&](bool condition, std::string_view expected, const auto& got) {
    if (condition) return;
    fail<InputError>("argument '{}': expected {}, got {}", name, expected, c10::str(got));
  };
  expect(tensor.defined(), "a tensor", "None");
  expect(tensor.is_cpu(), "device cpu", tensor.device());
  expect(tensor.layout() == c10::kStrided, "a strided tensor", tensor.layout());
  expect(!tensor.is_nested() && !tensor._is_zerotensor() && tensor.has_storage() &&
             !tensor.unsafeGetTensorImpl()->is_python_dispatch(),
         "a plain tensor", "a nested one or a subclass");
  const auto needed = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                       tensor.itemsize(), tensor.storage_offset());
  expect(needed <= tensor.storage().nbytes(), "a storage that holds its elements", "a smaller one");

  TensorSpec spec{tensor.scalar_type(), tensor.sizes().vec()};
  if (tensor.is_quantized()) {
    expect(tensor.qscheme() == c10::kPerTensorAffine, "per-tensor quantization", "per-channel");
    spec.scale = tensor.q_scale();
    spec.zero_point = tensor.q_zero_point();
  }
  return spec;
}

TensorSpec TensorSpec::of(const TensorType& stored, const aten::Quantization* quantization) {
  const auto dtype = static_cast<c10::ScalarType>(aten::dtype_to_torch(stored.dtype));
  if (quantization == nullptr || quantization->scales.empty())
    return {dtype, to_ints(stored.shape)};
  require<UnsupportedError>(quantization->scales.size() == 1, "a result is quantized per channel");
  return {c10::toQIntType(dtype), to_ints(stored.shape), quantization->scales[0],
          quantization->zero_points[0]};
}

TensorType TensorSpec::stored_type() const {
  const std::optional<DType> stored = stored_dtype(dtype);
  const bool is_packed = dtype == c10::kQUInt4x2 || dtype == c10::kQUInt2x4;
  if (!stored || is_packed)
    fail<UnsupportedError>("dtype {} is not supported", c10::toString(dtype));
  return {*stored, to_shape(shape)};
}

at::Tensor TensorSpec::allocate() const {
  const auto options = at::TensorOptions(dtype).device(c10::kCPU);
  if (c10::isQIntType(dtype)) return at::_empty_affine_quantized(shape, options, scale, zero_point);
  return at::empty(shape, options);
}

std::string to_string(const TensorSpec& spec) {
  std::string name = c10::toString(spec.dtype);
  if (c10::isQIntType(spec.dtype)) {
    name += fmt::format(" (scale {}, zero point {})", spec.scale, spec.zero_point);
  } else if (const std::optional<DType> known = stored_dtype(spec.dtype)) {
    name = long_name(*known);
  }
  return fmt::format("dtype {} and shape ({})", name, fmt::join(spec.shape, ", "));
}

TensorView view_of(const at::Tensor& tensor) {
  // Views have one pointer type. Only fresh outputs are written through it.
  auto* data = static_cast<std::byte*>(const_cast<void*>(tensor.const_data_ptr()));  // NOLINT
  return {TensorSpec{tensor.scalar_type()}.stored_type().dtype,
          data,
          {tensor.sizes().data(), tensor.sizes().size()},
          {tensor.strides().data(), tensor.strides().size()}};
}

bool is_being_traced() {
  using c10::impl::TorchDispatchModeKey;
  const c10::DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  if (included.has(c10::DispatchKey::PreDispatch) ||
      included.has(c10::DispatchKey::FuncTorchDynamicLayerFrontMode))
    return true;
  const auto is_on = [](TorchDispatchModeKey mode) {
    return c10::impl::TorchDispatchModeTLS::get_mode(mode).has_value();
  };
  return included.has(c10::DispatchKey::Python) &&
         (is_on(TorchDispatchModeKey::PROXY) || is_on(TorchDispatchModeKey::FAKE) ||
          is_on(TorchDispatchModeKey::FUNCTIONAL));
}

}  // namespace afterglow::torchscript
