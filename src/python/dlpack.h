// Reads tensors through DLPack's C exchange API, which needs none of PyTorch's headers or ABI.
#pragma once

#include <string_view>

#include "base/array.h"
#include "base/strided.h"
#include "python/bindings.h"

namespace afterglow::python {

/// Valid only while the GIL is held: another thread may reshape the tensor. Throws InputError,
/// naming the tensor `name`, unless its elements can safely be read from this process's memory.
TensorView view_of(nb::handle tensor, std::string_view name);
/// Several times as quick, but it does not ask whether the storage is large enough.
TensorView unchecked_view_of(nb::handle tensor, std::string_view name);

/// One of NumPy's, or anything else with the buffer protocol. The result keeps it alive.
Array borrow_array(nb::handle array, std::string_view name, bool is_written);

/// The first element of a tensor that PyTorch has just allocated.
std::byte* data_of(nb::handle tensor);

}  // namespace afterglow::python
