// The C++ type behind each DType, and PyTorch's conversions between them.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/dtype.h"
#include "base/error.h"

namespace afterglow {

/// A stored boolean. Any byte but zero is true, which C++'s bool does not allow.
struct Bool8 {
  uint8_t byte;
};

struct BFloat16 {
  uint16_t bits;
};

#ifdef __aarch64__
using Float16 = __fp16;  // GCC 12 has no _Float16 there
#else
using Float16 = _Float16;
#endif

/// Calls `visitor` with a value of the type that stores `dtype`.
template <typename Visitor>
decltype(auto) visit_dtype(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::Bool: return visitor(Bool8{});
    case DType::U8: return visitor(uint8_t{});
    case DType::I8: return visitor(int8_t{});
    case DType::I16: return visitor(int16_t{});
    case DType::I32: return visitor(int32_t{});
    case DType::I64: return visitor(int64_t{});
    case DType::F16: return visitor(Float16{});
    case DType::BF16: return visitor(BFloat16{});
    case DType::F32: return visitor(float{});
    case DType::F64: return visitor(double{});
    case DType::U16: return visitor(uint16_t{});
    case DType::U32: return visitor(uint32_t{});
  }
  unreachable();
}

/// The integer type that a float passes through on its way to `dtype`. Out of that type's range,
/// and for NaN, the result is its lowest value, as PyTorch gets from x86's instructions.
constexpr DType truncation_type(DType dtype) {
  return dtype == DType::I64 || is_unsigned(dtype) ? DType::I64 : DType::I32;
}

template <typename To, typename From>
To element_cast(From value) {
  if constexpr (std::is_same_v<From, Bool8>) {
    return element_cast<To>(int64_t{value.byte != 0});
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return element_cast<To>(std::bit_cast<float>(uint32_t{value.bits} << 16U));
  } else if constexpr (std::is_same_v<From, Float16>) {
    return element_cast<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Bool8>) {
    return Bool8{value != 0};
  } else if constexpr (std::is_same_v<To, Float16>) {
    return static_cast<Float16>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    const auto single = static_cast<float>(value);
    if (std::isnan(single)) return BFloat16{0x7FC0};
    const auto bits = std::bit_cast<uint32_t>(single);
    const uint32_t to_nearest_even = 0x7FFFU + ((bits >> 16U) & 1U);
    return BFloat16{static_cast<uint16_t>((bits + to_nearest_even) >> 16U)};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Via = std::conditional_t<sizeof(To) == 8 || std::is_unsigned_v<To>, int64_t, int32_t>;
    constexpr Via kLowest = std::numeric_limits<Via>::min();
    const bool fits = std::abs(value) < -static_cast<From>(kLowest);
    return static_cast<To>(fits ? static_cast<Via>(value) : kLowest);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace afterglow
