#include "base/fingerprint.h"

#include <array>
#include <atomic>
#include <cstring>

#include "base/hash.h"

namespace afterglow {
namespace {

using Bytes = std::span<const std::byte>;

constexpr size_t kMostReadWhole = size_t{32} << 10U;

std::atomic<uint64_t> uncounted_writes = 0;

/// Of cache lines that are spread evenly.
size_t sampled_hash(Bytes memory) {
  constexpr size_t kGaps = 61;  // a prime, so that the samples do not all fall in one column
  constexpr size_t kSampleBytes = 64;
  // Copying first lets the cache misses overlap.
  std::array<std::byte, (kGaps + 1) * kSampleBytes> samples{};
  for (size_t i = 0; i <= kGaps; ++i) {
    const size_t start = (memory.size() - kSampleBytes) * i / kGaps;
    std::memcpy(&samples[i * kSampleBytes], &memory[start], kSampleBytes);
  }
  return hash(samples);
}

}  // namespace

void note_uncounted_write() { ++uncounted_writes; }

Fingerprint::Fingerprint(Bytes memory, size_t rank, bool has_counter)
    : is_always_read_whole_(!has_counter || rank <= 1 || memory.size() <= kMostReadWhole),
      writes_seen_(uncounted_writes),
      whole_(hash(memory)),
      sample_(is_always_read_whole_ ? 0 : sampled_hash(memory)) {}

bool Fingerprint::matches(Bytes memory) const {
  if (is_always_read_whole_ || memory.size() <= kMostReadWhole) return hash(memory) == whole_;
  if (sampled_hash(memory) != sample_) return false;
  const uint64_t writes = uncounted_writes;
  const std::atomic_ref seen(writes_seen_);
  if (writes == seen) return true;
  if (hash(memory) != whole_) return false;
  seen = writes;
  return true;
}

}  // namespace afterglow
