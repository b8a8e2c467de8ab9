#include "platform/cpu_features.h"

#include <cpuid.h>

#include <algorithm>

#include "base/error.h"

namespace afterglow::platform {
namespace {

enum Register : uint8_t { kEax, kEbx, kEcx, kEdx };

constexpr uint32_t kExtended = 0x80000001;
constexpr uint32_t kYmm = 0x06;
constexpr uint32_t kZmm = 0xE6;

struct Feature {
  std::string_view name;
  uint32_t leaf;
  uint32_t subleaf;
  Register in;
  uint32_t bit;
  uint32_t saved_registers = 0;
};

constexpr auto kFeatures = std::to_array<Feature>({
    {"sse3", 1, 0, kEcx, 0},
    {"ssse3", 1, 0, kEcx, 9},
    {"fma", 1, 0, kEcx, 12, kYmm},
    {"cx16", 1, 0, kEcx, 13},
    {"sse4.1", 1, 0, kEcx, 19},
    {"sse4.2", 1, 0, kEcx, 20},
    {"movbe", 1, 0, kEcx, 22},
    {"popcnt", 1, 0, kEcx, 23},
    {"xsave", 1, 0, kEcx, 27},  // OSXSAVE: the system has turned it on
    {"avx", 1, 0, kEcx, 28, kYmm},
    {"f16c", 1, 0, kEcx, 29, kYmm},
    {"bmi", 7, 0, kEbx, 3},
    {"avx2", 7, 0, kEbx, 5, kYmm},
    {"bmi2", 7, 0, kEbx, 8},
    {"avx512f", 7, 0, kEbx, 16, kZmm},
    {"avx512dq", 7, 0, kEbx, 17, kZmm},
    {"avx512cd", 7, 0, kEbx, 28, kZmm},
    {"avx512bw", 7, 0, kEbx, 30, kZmm},
    {"avx512vl", 7, 0, kEbx, 31, kZmm},
    {"avx512vnni", 7, 0, kEcx, 11, kZmm},
    {"avxvnni", 7, 1, kEax, 4, kYmm},
    {"avx512bf16", 7, 1, kEax, 5, kZmm},
    {"sahf", kExtended, 0, kEcx, 0},
    {"lzcnt", kExtended, 0, kEcx, 5},
});

bool host_has(const CpuidBits& bits) {
  std::array<uint32_t, 4> found{};  // stays zero for a leaf that the CPU lacks
  __get_cpuid_count(bits.leaf, bits.subleaf, &found[kEax], &found[kEbx], &found[kEcx],
                    &found[kEdx]);
  return std::ranges::equal(found, bits.masks,
                            [](uint32_t word, uint32_t mask) { return (word & mask) == mask; });
}

uint32_t host_saved_registers() {
  uint32_t low = 0;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

}  // namespace

CpuNeeds needs_of(std::span<const std::string_view> features) {
  CpuNeeds needs;
  for (const std::string_view name : features) {
    const auto* feature = std::ranges::find(kFeatures, name, &Feature::name);
    ensure(feature != kFeatures.end(), "every feature can be detected");
    auto bits = std::ranges::find_if(needs.cpuid, [&](const CpuidBits& other) {
      return other.leaf == feature->leaf && other.subleaf == feature->subleaf;
    });
    if (bits == needs.cpuid.end())
      bits = needs.cpuid.insert(bits, {feature->leaf, feature->subleaf});
    bits->masks[feature->in] |= 1U << feature->bit;
    needs.saved_registers |= feature->saved_registers;
  }
  return needs;
}

bool host_meets(const CpuNeeds& needs) {
  return std::ranges::all_of(needs.cpuid, host_has) &&
         (needs.saved_registers == 0 ||
          (host_saved_registers() & needs.saved_registers) == needs.saved_registers);
}

}  // namespace afterglow::platform
