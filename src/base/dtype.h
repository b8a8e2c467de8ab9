// Element types.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace afterglow {

enum class DType : uint8_t { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64 };

/// The short name that the IRs print, such as "f32".
std::string_view to_string(DType dtype);
/// The name that users know from PyTorch and NumPy, such as "float32".
std::string_view long_name(DType dtype);
/// Accepts either name.
std::optional<DType> parse_dtype(std::string_view name);

int64_t size_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype >= DType::F16; }
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_float(dtype); }
constexpr bool is_unsigned(DType dtype) { return dtype <= DType::U8; }

/// The 16-bit floats are for storage: they are moved and converted, but computed as float32.
constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
constexpr bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }
constexpr DType compute_type(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

}  // namespace afterglow
