#include "python/dlpack.h"

#include <nanobind/ndarray.h>

#include <array>

#include "base/error.h"

namespace afterglow::python {
namespace {

using nb::dlpack::dltensor;
using Code = nb::dlpack::dtype_code;

/// The start of DLPackExchangeAPI, version 1.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const void* previous;
  std::array<void*, 3> managed_tensor_functions;
  int (*borrow)(void* object, dltensor* tensor);
};

const ExchangeApi& find_exchange_api() {
  const nb::object capsule =
      nb::module_::import_("torch").attr("Tensor").attr("__dlpack_c_exchange_api__");
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  require(api->major_version == 1 && api->borrow != nullptr,
          "this PyTorch has DLPack {}, and Afterglow needs version 1", api->major_version);
  return *api;
}

const ExchangeApi& exchange_api() {
  static const ExchangeApi& api = find_exchange_api();
  return api;
}

/// Calls a method whose name is interned, which spares a string and its hash.
nb::object call_method(nb::handle object, PyObject* name) {
  PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), name);
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::optional<DType> dtype_of(nb::dlpack::dtype type) {
  using Row = std::pair<DType, Code>;
  constexpr auto kCodes = std::to_array<Row>({{DType::F32, Code::Float},
                                              {DType::I64, Code::Int},
                                              {DType::Bool, Code::Bool},
                                              {DType::U8, Code::UInt},
                                              {DType::I8, Code::Int},
                                              {DType::I16, Code::Int},
                                              {DType::I32, Code::Int},
                                              {DType::F16, Code::Float},
                                              {DType::BF16, Code::Bfloat},
                                              {DType::F64, Code::Float}});
  for (const auto& [dtype, code] : kCodes) {
    if (type.code == static_cast<uint8_t>(code) && type.bits == 8 * size_of(dtype)) return dtype;
  }
  return std::nullopt;
}

/// A storage can be shrunk under the tensors that view it.
void check_storage(nb::handle tensor, const TensorView& view, std::string_view name) {
  static PyObject* const kOffset = PyUnicode_InternFromString("storage_offset");
  static PyObject* const kStorage = PyUnicode_InternFromString("untyped_storage");
  static PyObject* const kBytes = PyUnicode_InternFromString("nbytes");
  if (view.numel() == 0) return;
  int64_t elements = nb::cast<int64_t>(call_method(tensor, kOffset)) + 1;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    elements += (view.shape[axis] - 1) * view.strides[axis];
  }
  const int64_t needed = elements * size_of(view.dtype);
  const auto bytes = nb::cast<int64_t>(call_method(call_method(tensor, kStorage), kBytes));
  require<InputError>(needed <= bytes,
                      "argument '{}': expected a storage of {} bytes for its strides, got {} bytes",
                      name, needed, bytes);
}

}  // namespace

TensorView view_of(nb::handle tensor, std::string_view name) {
  dltensor raw;
  if (exchange_api().borrow(tensor.ptr(), &raw) != 0) {
    const std::string reason = nb::str(nb::python_error().value()).c_str();
    fail<InputError>("argument '{}': expected a tensor with readable memory, got one without: {}",
                     name, reason.substr(0, reason.find('\n')));
  }
  const std::optional<DType> dtype = dtype_of(raw.dtype);
  if (!dtype || raw.device.device_type != nb::device::cpu::value) {
    fail<InputError>("argument '{}': expected a CPU tensor of a supported dtype", name);
  }
  const auto rank = static_cast<size_t>(raw.ndim);
  auto* data = static_cast<std::byte*>(raw.data);
  const TensorView view{*dtype,
                        data == nullptr ? data : data + raw.byte_offset,
                        {raw.shape, rank},
                        {raw.strides, rank}};
  check_storage(tensor, view, name);
  return view;
}

Array borrow_array(nb::handle array, std::string_view name, bool is_written) {
  nb::ndarray<nb::ro, nb::device::cpu> readable;
  nb::ndarray<nb::device::cpu> writable;
  const bool is_readable = nb::try_cast(array, readable, false);
  const std::optional<DType> dtype = is_readable ? dtype_of(readable.dtype()) : std::nullopt;
  if (!dtype)
    fail<InputError>("argument '{}': expected an array of numbers in this machine's byte order",
                     name);
  require<InputError>(!is_written || nb::try_cast(array, writable, false),
                      "argument '{}': expected a writable array, because the model writes to it",
                      name);
  auto* data = static_cast<std::byte*>(const_cast<void*>(readable.data()));
  return {{*dtype,
           data,
           {readable.shape_ptr(), readable.ndim()},
           {readable.stride_ptr(), readable.ndim()}},
          std::make_shared<const decltype(readable)>(readable)};
}

std::byte* data_of(nb::handle tensor) {
  dltensor raw;
  if (exchange_api().borrow(tensor.ptr(), &raw) != 0) throw nb::python_error();
  return static_cast<std::byte*>(raw.data);
}

}  // namespace afterglow::python
