#include "base/dtype.h"

#include <array>

namespace afterglow {
namespace {

struct Row {
  DType dtype;
  std::string_view name;
  std::string_view long_name;
  int64_t bytes;
};

constexpr auto kTable = std::to_array<Row>({
    {DType::Bool, "bool", "bool", 1},
    {DType::U8, "u8", "uint8", 1},
    {DType::I8, "i8", "int8", 1},
    {DType::I16, "i16", "int16", 2},
    {DType::I32, "i32", "int32", 4},
    {DType::I64, "i64", "int64", 8},
    {DType::F16, "f16", "float16", 2},
    {DType::BF16, "bf16", "bfloat16", 2},
    {DType::F32, "f32", "float32", 4},
    {DType::F64, "f64", "float64", 8},
});

const Row& row(DType dtype) { return kTable.at(static_cast<size_t>(dtype)); }

}  // namespace

std::string_view to_string(DType dtype) { return row(dtype).name; }
std::string_view long_name(DType dtype) { return row(dtype).long_name; }
int64_t size_of(DType dtype) { return row(dtype).bytes; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (const Row& entry : kTable) {
    if (name == entry.name || name == entry.long_name) return entry.dtype;
  }
  return std::nullopt;
}

}  // namespace afterglow
