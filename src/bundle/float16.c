/* LLVM calls these two where the CPU cannot convert float16, and only libgcc 12 and later has them.
   A float16 travels in the low bits of a float's register, which needs no _Float16 of the compiler.
   They are weak, so that a program may hold several bundles. */
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */

union float_bits {
  float value;
  uint32_t bits;
};

__attribute__((weak, visibility("hidden"))) float __extendhfsf2(float half) {
  const uint32_t bits = (union float_bits){half}.bits;
  const uint32_t size = bits & 0x7FFFU;
  union float_bits result;
  if (size < 0x400U) { /* subnormal */
    result.value = (float)size * 0x1p-24F;
  } else { /* the exponent's bias grows by 112, and twice that makes all its bits ones */
    result.bits = (size << 13U) + ((size < 0x7C00U ? 112U : 224U) << 23U);
  }
  result.bits |= (bits & 0x8000U) << 16U;
  return result.value;
}

/* Rounds to the nearest, and a tie to even. */
__attribute__((weak, visibility("hidden"))) float __truncsfhf2(float value) {
  const uint32_t bits = (union float_bits){value}.bits;
  const union float_bits size = {.bits = bits & 0x7FFFFFFFU};
  uint32_t half;
  if (size.bits > 0x7F800000U) { /* NaN */
    half = 0x7E00U | ((size.bits >> 13U) & 0x3FFU);
  } else if (size.value >= 0x1p16F) {
    half = 0x7C00U;
  } else if (size.value < 0x1p-14F) { /* floats from 0.5 on are as far apart as subnormals */
    half = (union float_bits){size.value + 0.5F}.bits & 0x7FFU;
  } else {
    half = (size.bits - (112U << 23U) + 0xFFFU + ((size.bits >> 13U) & 1U)) >> 13U;
  }
  return (union float_bits){.bits = half | ((bits >> 16U) & 0x8000U)}.value;
}

/* NOLINTEND(bugprone-reserved-identifier) */
