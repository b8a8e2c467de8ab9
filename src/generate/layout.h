// The functions and attachments of a module that generates. docs/format.md describes them.
#pragma once

#include <cstdint>
#include <string_view>

namespace afterglow::generate {

inline constexpr std::string_view kPrefill = "prefill";
inline constexpr std::string_view kDecode = "decode";
inline constexpr std::string_view kEncode = "encode";
inline constexpr std::string_view kFeatures = "features";
inline constexpr std::string_view kDescription = "generator";

/// The inputs of a decoder's step. The caches follow, and then those of the source.
enum Input : uint8_t { kToken, kPosition, kSlot, kSlots, kSourceSlots, kSourceLength };

/// In one call of `decode`: the sequences, or with an encoder the sources and the beams of each.
inline constexpr int64_t kMostRows = 16;

}  // namespace afterglow::generate
