#include "loops/target.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"

namespace afterglow::loops {
namespace {

bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}

bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

constexpr int64_t kKiB = 1024;

// The tiles come out as 6x64, 6x16 and 5x8 floats.
constexpr auto kTargets = std::to_array<Target>({
    {.name = "avx512",
     .llvm_cpu = "x86-64-v4",
     .vector_bytes = 64,
     .vector_registers = 32,
     .spare_registers = 1,
     .tile_vectors = 4,
     .has_ldexp = true,
     .l2_bytes = 1024 * kKiB,
     .runs_here = has_avx512},
    {.name = "avx2",
     .llvm_cpu = "x86-64-v3",
     .vector_bytes = 32,
     .vector_registers = 16,
     .spare_registers = 1,
     .tile_vectors = 2,
     .unrolled_steps = 4,
     .has_ldexp = false,
     .l2_bytes = 512 * kKiB,
     .runs_here = has_avx2},
    {.name = "baseline",
     .llvm_cpu = "x86-64",
     .vector_bytes = 16,
     .vector_registers = 16,
     .spare_registers = 3,
     .tile_vectors = 2,
     .has_ldexp = false,
     .l2_bytes = 256 * kKiB,
     .runs_here = [] { return true; }},
    // Never the default. It lets a CPU without AVX-512 test that target's schedules.
    {.name = "avx512_on_avx2",
     .llvm_cpu = "x86-64-v3",
     .vector_bytes = 64,
     .vector_registers = 32,
     .spare_registers = 1,
     .tile_vectors = 4,
     .has_ldexp = false,
     .l2_bytes = 1024 * kKiB,
     .runs_here = [] { return has_avx2() && !has_avx512(); }},
});

}  // namespace

std::span<const Target> all_targets() { return kTargets; }

const Target& host_target(std::string_view name) {
  std::vector<std::string_view> known;
  for (const Target& target : kTargets) {
    if (name.empty() ? target.runs_here() : name == target.name) {
      require(target.runs_here(), "this CPU cannot run the target '{}'; its best is '{}'", name,
              std::ranges::find_if(kTargets, [](const Target& t) { return t.runs_here(); })->name);
      return target;
    }
    known.push_back(target.name);
  }
  fail("unknown target '{}'; the targets are {}", name, fmt::join(known, ", "));
}

}  // namespace afterglow::loops
