#include "frontend/onnx/element_types.h"

#include <algorithm>

#include "base/error.h"

namespace afterglow::onnx {
namespace {

struct Row {
  std::string_view name;
  std::optional<DType> dtype;
};

// In the order of the numbers.
constexpr auto kRows = std::to_array<Row>({{"undefined"},
                                           {"float", DType::F32},
                                           {"uint8", DType::U8},
                                           {"int8", DType::I8},
                                           {"uint16", DType::U16},
                                           {"int16", DType::I16},
                                           {"int32", DType::I32},
                                           {"int64", DType::I64},
                                           {"string"},
                                           {"bool", DType::Bool},
                                           {"float16", DType::F16},
                                           {"double", DType::F64},
                                           {"uint32", DType::U32},
                                           {"uint64"},
                                           {"complex64"},
                                           {"complex128"},
                                           {"bfloat16", DType::BF16},
                                           {"float8e4m3fn"},
                                           {"float8e4m3fnuz"},
                                           {"float8e5m2"},
                                           {"float8e5m2fnuz"},
                                           {"uint4"},
                                           {"int4"},
                                           {"float4e2m1"},
                                           {"float8e8m0"},
                                           {"uint2"},
                                           {"int2"},
                                           {"float6e2m3"},
                                           {"float6e3m2"}});

bool is_listed(int64_t element_type) {
  return 0 <= element_type && element_type < std::ssize(kRows);
}

}  // namespace

std::optional<DType> dtype_of(int64_t element_type) {
  return is_listed(element_type) ? kRows.at(element_type).dtype : std::nullopt;
}

DType required_dtype(int64_t element_type) {
  if (const std::optional<DType> dtype = dtype_of(element_type)) return *dtype;
  fail<UnsupportedError>("the type {} is not supported", element_type_name(element_type));
}

int64_t element_type_of(DType dtype) {
  return std::ranges::find(kRows, std::optional(dtype), &Row::dtype) - kRows.begin();
}

std::string element_type_name(int64_t element_type) {
  return is_listed(element_type) ? std::string(kRows.at(element_type).name)
                                 : fmt::format("number {}", element_type);
}

}  // namespace afterglow::onnx
