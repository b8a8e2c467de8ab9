#include "target/target.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/shape.h"
#include "platform/cpu_features.h"

namespace afterglow {
namespace {

Target with_dots(Target target, std::string_view name,
                 const std::vector<std::string_view>& features, DType byte_dot) {
  target.extends = std::exchange(target.name, name);
  target.features = joined(target.features, features);
  target.byte_dot = byte_dot;
  target.has_paired_byte_dot = false;
  target.has_bfloat16_dot = target.has("avx512bf16");
  return target;
}

// The tiles come out as 6x64 floats for AVX-512, 6x16 for AVX2 and NEON, and 5x8 for SSE2.
std::vector<Target> describe_targets() {
  constexpr int64_t kKiB = 1024;
  const Target baseline{.name = "baseline",
                        .llvm_cpu = "x86-64",
                        .vector_bytes = 16,
                        .vector_registers = 16,
                        .spare_registers = 3,
                        .tile_vectors = 2,
                        .converts_float16 = false,
                        .l2_bytes = 256 * kKiB};
  const Target avx2{
      .name = "avx2",
      .llvm_cpu = "x86-64-v3",
      .features = {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16", "sahf", "xsave", "avx",
                   "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"},
      .vector_bytes = 32,
      .vector_registers = 16,
      .tile_vectors = 2,
      .unrolled_steps = 4,
      .has_paired_byte_dot = true,
      .l2_bytes = 512 * kKiB};
  const Target avx512{.name = "avx512",
                      .llvm_cpu = "x86-64-v4",
                      .features = joined(avx2.features, {"avx512f", "avx512bw", "avx512cd",
                                                         "avx512dq", "avx512vl"}),
                      .vector_bytes = 64,
                      .vector_registers = 32,
                      .tile_vectors = 4,
                      .has_paired_byte_dot = true,
                      .has_ldexp = true,
                      .l2_bytes = 1024 * kKiB};
  const Target armv8{.name = "armv8",
                     .architecture = Architecture::Arm,
                     .llvm_cpu = "generic",
                     .vector_bytes = 16,
                     .vector_registers = 32,
                     .spare_registers = 2,
                     .tile_vectors = 4,
                     .l2_bytes = 512 * kKiB};
  const Target avx512_bf16 =
      with_dots(avx512, "avx512_bf16", {"avx512vnni", "avx512bf16"}, DType::U8);

  // Never the default. It lets a CPU without AVX-512 test those targets' schedules.
  Target emulated = avx512_bf16;
  emulated.name = "avx512_on_avx2";
  emulated.llvm_cpu = avx2.llvm_cpu;
  emulated.features = avx2.features;
  emulated.has_ldexp = false;
  emulated.extends = "";

  return {avx512_bf16, with_dots(avx512, "avx512_vnni", {"avx512vnni"}, DType::U8),
          avx512,      with_dots(avx2, "avx2_vnni", {"avxvnni"}, DType::U8),
          avx2,        baseline,
          emulated,    with_dots(armv8, "neon", {"dotprod"}, DType::I8),
          armv8};
}

}  // namespace

bool Target::has(std::string_view feature) const {
  return std::ranges::count(features, feature) > 0;
}

bool Target::runs_here() const {
  static const std::set<std::string_view> kRunning = [] {
    const auto is_there = [features = host_features()](std::string_view name) {
      return has_feature(features, std::string(name).c_str()) != 0;
    };
    std::set<std::string_view> names;
    for (const Target& target : all_targets()) {
      if (target.architecture == Architecture::X86 &&
          std::ranges::all_of(target.features, is_there))
        names.insert(target.name);
    }
    if (names.contains("avx512")) names.erase("avx512_on_avx2");
    return names;
  }();
  return kRunning.contains(name);
}

std::span<const Target> all_targets() {
  static const std::vector<Target> kTargets = describe_targets();
  return kTargets;
}

const Target& find_target(std::string_view name) {
  std::vector<std::string_view> known;
  for (const Target& target : all_targets()) {
    if (name == target.name) return target;
    known.push_back(target.name);
  }
  fail("unknown target '{}'; the targets are {}", name, fmt::join(known, ", "));
}

const Target& host_target(std::string_view name) {
  const Target& best = *std::ranges::find_if(all_targets(), &Target::runs_here);
  if (name.empty()) return best;
  const Target& target = find_target(name);
  require(target.runs_here(), "this CPU cannot run the target '{}'; its best is '{}'", name,
          best.name);
  return target;
}

}  // namespace afterglow
