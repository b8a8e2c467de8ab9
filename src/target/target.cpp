#include "target/target.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/shape.h"
#include "platform/caches.h"

namespace afterglow {
namespace {

using enum DType;

DotInstruction words(std::string_view intrinsic) { return {I16, I16, I32, intrinsic, false}; }

/// Its sums go through `words` with a vector of ones. With fewer temporaries, LLVM spills.
DotInstruction pairs(std::string_view intrinsic) { return {U8, I8, I16, intrinsic, false, 128, 4}; }

Target with_dots(Target target, std::string_view name,
                 const std::vector<std::string_view>& features, std::vector<DotInstruction> dots) {
  target.extends = std::exchange(target.name, name);
  target.features = joined(target.features, features);
  target.dots = joined(std::move(dots), target.dots);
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
                        .dots = {words("llvm.x86.sse2.pmadd.wd")},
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
      .dots = {pairs("llvm.x86.avx2.pmadd.ub.sw"), words("llvm.x86.avx2.pmadd.wd")},
      .l2_bytes = 512 * kKiB};
  const Target avx512{
      .name = "avx512",
      .llvm_cpu = "x86-64-v4",
      .features =
          joined(avx2.features, {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}),
      .vector_bytes = 64,
      .vector_registers = 32,
      .tile_vectors = 4,
      .dots = {pairs("llvm.x86.avx512.pmaddubs.w.512"), words("llvm.x86.avx512.pmaddw.d.512")},
      .has_mask_registers = true,
      .has_ldexp = true,
      .is_rescheduled = false,
      .slab_steps = 1024,
      .l2_bytes = 1024 * kKiB};
  const Target armv8{.name = "armv8",
                     .architecture = Architecture::Arm,
                     .llvm_cpu = "generic",
                     .vector_bytes = 16,
                     .vector_registers = 32,
                     .spare_registers = 2,
                     .tile_vectors = 4,
                     .dots = {words("")},
                     .l2_bytes = 512 * kKiB};
  const DotInstruction vnni{U8, I8, I32, "llvm.x86.avx512.vpdpbusd.512"};
  const Target avx512_bf16 =
      with_dots(avx512, "avx512_bf16", {"avx512vnni", "avx512bf16"},
                {vnni, {BF16, BF16, F32, "llvm.x86.avx512bf16.dpbf16ps.512"}});

  // Never the default. It lets a CPU without AVX-512 test those targets' schedules.
  Target emulated = avx512_bf16;
  emulated.name = "avx512_on_avx2";
  emulated.llvm_cpu = avx2.llvm_cpu;
  emulated.features = avx2.features;
  emulated.has_ldexp = false;
  emulated.extends = "";
  for (DotInstruction& dot : emulated.dots) dot.intrinsic = "";

  return {
      avx512_bf16,
      with_dots(avx512, "avx512_vnni", {"avx512vnni"}, {vnni}),
      avx512,
      with_dots(avx2, "avx2_vnni", {"avxvnni"}, {{U8, I8, I32, "llvm.x86.avx512.vpdpbusd.256"}}),
      avx2,
      baseline,
      emulated,
      with_dots(armv8, "neon", {"dotprod"}, {{I8, I8, I32, "llvm.aarch64.neon.sdot"}}),
      armv8};
}

}  // namespace

bool Target::has(std::string_view feature) const {
  return std::ranges::count(features, feature) > 0;
}

Target Target::on(int64_t thread_count) const {
  Target copy = *this;
  copy.threads = thread_count;
  return copy;
}

const DotInstruction* Target::dot(DType left) const {
  const auto found = std::ranges::find(dots, left, &DotInstruction::left);
  return found == dots.end() ? nullptr : &*found;
}

const DotInstruction& Target::dot_for_bytes(int64_t pair_limit) const {
  return *std::ranges::find_if(dots, [&](const DotInstruction& dot) {
    return is_integer(dot.left) &&
           (dot.pair_limit == 0 || (0 < pair_limit && pair_limit <= dot.pair_limit));
  });
}

bool Target::runs_here() const {
  static const std::set<std::string_view> kRunning = [] {
    std::set<std::string_view> names;
    for (const Target& target : all_targets()) {
      if (target.architecture == platform::kHostArchitecture &&
          std::ranges::all_of(target.features, platform::host_has))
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
  static const std::vector<Target> kRunning = [] {
    std::vector<Target> running;
    std::ranges::copy_if(all_targets(), std::back_inserter(running), &Target::runs_here);
    for (Target& target : running) target.l2_bytes = platform::l2_bytes().value_or(target.l2_bytes);
    return running;
  }();
  if (name.empty()) return kRunning.at(0);
  const auto found = std::ranges::find(kRunning, find_target(name).name, &Target::name);
  require(found != kRunning.end(), "this CPU cannot run the target '{}'; its best is '{}'", name,
          kRunning.at(0).name);
  return *found;
}

}  // namespace afterglow
