// The most that one core can do: independent multiply-adds in registers, and reading memory.
#include <array>
#include <cstdint>

namespace {

#if defined(__AVX512F__)
constexpr int64_t kLanes = 16;
#elif defined(__AVX__)
constexpr int64_t kLanes = 8;
#else
constexpr int64_t kLanes = 4;
#endif
constexpr int64_t kChains = 12;

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

}  // namespace

/// Returns how many floating-point operations it did.
extern "C" int64_t multiply_add(int64_t steps) {
  std::array<Vector, kChains> sums{};
  Vector half = Vector{} + 0.5F;
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) {
      sum = (sum * half) + half;
      asm volatile("" : "+v"(sum), "+v"(half));  // keeps the optimiser from merging the chains
    }
  }
  return steps * kChains * kLanes * 2;
}

/// Reads so many bytes, which are aligned and a multiple of 4 KiB.
extern "C" float read_memory(const char* memory, int64_t bytes) {
  constexpr int64_t kLine = 64;
  constexpr int64_t kAhead = 4096;
  Vector sum{};
  for (int64_t at = 0; at < bytes; at += kLine) {
    __builtin_prefetch(memory + at + kAhead, 0, 2);
    Vector first = *reinterpret_cast<const Vector*>(memory + at);
    asm volatile("" : "+v"(first));
    sum = first;
  }
  return sum[0];
}
