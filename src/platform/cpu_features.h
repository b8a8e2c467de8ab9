// How an x86 CPU tells what it has. This process and every bundle ask it the same questions.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace afterglow::platform {

struct CpuidBits {
  uint32_t leaf;
  uint32_t subleaf;
  std::array<uint32_t, 4> masks;  // of EAX, EBX, ECX and EDX
};

/// The bits that must all be set.
struct CpuNeeds {
  std::vector<CpuidBits> cpuid;
  /// Of XCR0: the registers that the operating system saves. It can be read if `cpuid` holds.
  uint32_t saved_registers = 0;
};

/// The vendor plays no part, whereas libgcc reports no features for one that it does not know.
CpuNeeds needs_of(std::span<const std::string_view> features);

bool host_meets(const CpuNeeds& needs);

}  // namespace afterglow::platform
