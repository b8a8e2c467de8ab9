#include "python/dlpack.h"

#include <dlpack/dlpack.h>
#include <nanobind/ndarray.h>

#include <array>

#include "base/error.h"

namespace afterglow::python {
namespace {

const DLPackExchangeAPI& find_exchange_api() {
  const nb::object capsule =
      nb::module_::import_("torch").attr("Tensor").attr("__dlpack_c_exchange_api__");
  const auto* api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  require(api->header.version.major == 1 && api->dltensor_from_py_object_no_sync != nullptr,
          "this PyTorch has DLPack {}, and Afterglow needs version 1", api->header.version.major);
  return *api;
}

const DLPackExchangeAPI& exchange_api() {
  static const DLPackExchangeAPI& api = find_exchange_api();
  return api;
}

/// Calls a method whose name is interned, which spares a string and its hash.
nb::object call_method(nb::handle object, PyObject* name) {
  PyObject* result = PyObject_CallMethodObjArgs(object.ptr(), name, nullptr);
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::optional<DType> dtype_of(uint8_t code, int bits) {
  using Row = std::pair<DType, DLDataTypeCode>;
  constexpr auto kCodes = std::to_array<Row>({{DType::F32, kDLFloat},
                                              {DType::I64, kDLInt},
                                              {DType::Bool, kDLBool},
                                              {DType::U8, kDLUInt},
                                              {DType::I8, kDLInt},
                                              {DType::I16, kDLInt},
                                              {DType::I32, kDLInt},
                                              {DType::F16, kDLFloat},
                                              {DType::BF16, kDLBfloat},
                                              {DType::F64, kDLFloat},
                                              {DType::U16, kDLUInt},
                                              {DType::U32, kDLUInt}});
  for (const auto& [dtype, its_code] : kCodes) {
    if (code == its_code && bits == 8 * size_of(dtype)) return dtype;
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

TensorView unchecked_view_of(nb::handle tensor, std::string_view name) {
  DLTensor raw;
  if (exchange_api().dltensor_from_py_object_no_sync(tensor.ptr(), &raw) != 0) {
    const std::string reason = nb::str(nb::python_error().value()).c_str();
    fail<InputError>("argument '{}': expected a tensor with readable memory, got one without: {}",
                     name, reason.substr(0, reason.find('\n')));
  }
  const std::optional<DType> dtype = dtype_of(raw.dtype.code, raw.dtype.bits);
  if (!dtype || raw.device.device_type != kDLCPU) {
    fail<InputError>("argument '{}': expected a CPU tensor of a supported dtype", name);
  }
  const auto rank = static_cast<size_t>(raw.ndim);
  auto* data = static_cast<std::byte*>(raw.data);
  return {*dtype,
          data == nullptr ? data : data + raw.byte_offset,
          {raw.shape, rank},
          {raw.strides, rank}};
}

TensorView view_of(nb::handle tensor, std::string_view name) {
  const TensorView view = unchecked_view_of(tensor, name);
  check_storage(tensor, view, name);
  return view;
}

Array borrow_array(nb::handle array, std::string_view name, bool is_written) {
  nb::ndarray<nb::ro, nb::device::cpu> readable;
  nb::ndarray<nb::device::cpu> writable;
  const bool is_readable = nb::try_cast(array, readable, false);
  // ml_dtypes gives NumPy this dtype, which no protocol for exchanging arrays then takes.
  if (!is_readable && nb::str(nb::getattr(array, "dtype", nb::none())).equal(nb::str("bfloat16"))) {
    const auto bits =
        std::make_shared<const Array>(borrow_array(array.attr("view")("uint16"), name, is_written));
    TensorView view = bits->view();
    view.dtype = DType::BF16;
    return {view, bits};
  }
  const std::optional<DType> dtype =
      is_readable ? dtype_of(readable.dtype().code, readable.dtype().bits) : std::nullopt;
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
  DLTensor raw;
  if (exchange_api().dltensor_from_py_object_no_sync(tensor.ptr(), &raw) != 0)
    throw nb::python_error();
  return static_cast<std::byte*>(raw.data);
}

}  // namespace afterglow::python
