// ONNX's numbers for element types, which are those of TensorProto.DataType.
#pragma once

#include <optional>
#include <string>

#include "base/dtype.h"

namespace afterglow::onnx {

inline constexpr int64_t kUint4 = 21;
inline constexpr int64_t kInt4 = 22;

/// Nothing if the compiler lacks it.
std::optional<DType> dtype_of(int64_t element_type);
/// Throws UnsupportedError in that case.
DType required_dtype(int64_t element_type);
int64_t element_type_of(DType dtype);

/// As in ONNX's type strings, such as "float" or "float8e5m2".
std::string element_type_name(int64_t element_type);

}  // namespace afterglow::onnx
