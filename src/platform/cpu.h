// Which code this CPU runs.
#pragma once

#include <cstdint>
#include <string_view>

namespace afterglow::platform {

enum class Architecture : uint8_t { X86, Arm };

#ifdef __aarch64__
inline constexpr Architecture kHostArchitecture = Architecture::Arm;
#else
inline constexpr Architecture kHostArchitecture = Architecture::X86;
#endif

constexpr std::string_view to_string(Architecture architecture) {
  return architecture == Architecture::Arm ? "AArch64" : "x86-64";
}

/// By LLVM's name for the feature.
bool host_has(std::string_view feature);

}  // namespace afterglow::platform
