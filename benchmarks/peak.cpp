// Nothing but independent multiply-adds in registers: the most that one core can do in float32.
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
