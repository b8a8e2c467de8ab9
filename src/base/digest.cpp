#include "base/digest.h"

#include <array>
#include <functional>
#include <string_view>

namespace afterglow {

size_t sampled_digest(std::span<const std::byte> memory) {
  constexpr size_t kMostReadWhole = size_t{32} << 10U;
  constexpr size_t kGaps = 61;  // a prime, so that the samples do not all fall in one column
  constexpr size_t kSampleBytes = 64;
  const std::hash<std::string_view> hash;
  const std::string_view bytes(reinterpret_cast<const char*>(memory.data()), memory.size());
  if (bytes.size() <= kMostReadWhole) return hash(bytes);
  // Copying first lets the cache misses overlap.
  std::array<char, (kGaps + 1) * kSampleBytes> samples{};
  for (size_t i = 0; i <= kGaps; ++i) {
    bytes.copy(&samples[i * kSampleBytes], kSampleBytes, (bytes.size() - kSampleBytes) * i / kGaps);
  }
  return hash({samples.data(), samples.size()});
}

}  // namespace afterglow
