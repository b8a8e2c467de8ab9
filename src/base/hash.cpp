#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/format.h"

namespace afterglow {

uint64_t hash(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string digest(std::span<const std::byte> bytes) {
  const XXH128_hash_t halves = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", halves.high64, halves.low64);
}

}  // namespace afterglow
