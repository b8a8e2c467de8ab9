// Element types.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace afterglow {

/// The numbers are positions in `kDTypes`, and mean nothing else.
enum class DType : uint8_t { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64, U16, U32 };

struct DTypeRow {
  enum class Kind : uint8_t { Bool, Unsigned, Signed, Float };

  DType dtype;
  Kind kind;
  int64_t bytes;
  /// What the IRs print.
  std::string_view name;
  /// What users know from PyTorch and NumPy.
  std::string_view long_name;
  /// What holds one element in C.
  std::string_view c_type;
};

inline constexpr auto kDTypes = std::to_array<DTypeRow>({
    {DType::Bool, DTypeRow::Kind::Bool, 1, "bool", "bool", "uint8_t"},
    {DType::U8, DTypeRow::Kind::Unsigned, 1, "u8", "uint8", "uint8_t"},
    {DType::I8, DTypeRow::Kind::Signed, 1, "i8", "int8", "int8_t"},
    {DType::I16, DTypeRow::Kind::Signed, 2, "i16", "int16", "int16_t"},
    {DType::I32, DTypeRow::Kind::Signed, 4, "i32", "int32", "int32_t"},
    {DType::I64, DTypeRow::Kind::Signed, 8, "i64", "int64", "int64_t"},
    {DType::F16, DTypeRow::Kind::Float, 2, "f16", "float16", "uint16_t"},
    {DType::BF16, DTypeRow::Kind::Float, 2, "bf16", "bfloat16", "uint16_t"},
    {DType::F32, DTypeRow::Kind::Float, 4, "f32", "float32", "float"},
    {DType::F64, DTypeRow::Kind::Float, 8, "f64", "float64", "double"},
    {DType::U16, DTypeRow::Kind::Unsigned, 2, "u16", "uint16", "uint16_t"},
    {DType::U32, DTypeRow::Kind::Unsigned, 4, "u32", "uint32", "uint32_t"},
});

constexpr const DTypeRow& row_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)); }

constexpr std::string_view to_string(DType dtype) { return row_of(dtype).name; }
constexpr std::string_view long_name(DType dtype) { return row_of(dtype).long_name; }
/// Accepts either name.
std::optional<DType> parse_dtype(std::string_view name);

constexpr int64_t size_of(DType dtype) { return row_of(dtype).bytes; }

constexpr bool is_float(DType dtype) { return row_of(dtype).kind == DTypeRow::Kind::Float; }
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_float(dtype); }
/// Bools count.
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::Bool || row_of(dtype).kind == DTypeRow::Kind::Unsigned;
}

/// The 16-bit floats are for storage: they are moved and converted, but computed as float32.
constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
constexpr bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }
constexpr DType compute_type(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

}  // namespace afterglow
