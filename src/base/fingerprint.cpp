#include "base/fingerprint.h"

#include <algorithm>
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
size_t sampled_hash(Bytes memory, size_t count) {
  constexpr size_t kSampleBytes = 64;
  // Copying first lets the cache misses overlap.
  std::array<std::byte, kMostSamples * kSampleBytes> samples{};
  for (size_t i = 0; i < count; ++i) {
    const size_t start = (memory.size() - kSampleBytes) * i / (count - 1);
    std::memcpy(&samples[i * kSampleBytes], &memory[start], kSampleBytes);
  }
  return hash(std::span(samples).first(count * kSampleBytes));
}

}  // namespace

void note_uncounted_write() { ++uncounted_writes; }

Fingerprint::Fingerprint(Bytes memory, size_t rank, bool has_counter, size_t samples)
    : samples_(std::clamp<size_t>(samples, 2, kMostSamples)),
      is_always_read_whole_(!has_counter || rank <= 1 || memory.size() <= kMostReadWhole),
      writes_seen_(uncounted_writes),
      whole_(hash(memory)),
      sample_(is_always_read_whole_ ? 0 : sampled_hash(memory, samples_)) {}

bool Fingerprint::matches(Bytes memory) const {
  if (is_always_read_whole_ || memory.size() <= kMostReadWhole) return hash(memory) == whole_;
  if (sampled_hash(memory, samples_) != sample_) return false;
  const uint64_t writes = uncounted_writes;
  const std::atomic_ref seen(writes_seen_);
  if (writes == seen) return true;
  if (hash(memory) != whole_) return false;
  seen = writes;
  return true;
}

}  // namespace afterglow
