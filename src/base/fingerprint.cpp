#include "base/fingerprint.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <functional>
#include <random>
#include <string_view>

namespace afterglow {
namespace {

using Bytes = std::span<const std::byte>;

constexpr size_t kMostReadWhole = size_t{32} << 10U;

std::atomic<uint64_t> uncounted_writes = 0;

size_t standard_hash(Bytes bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

/// Each block goes through NH, the universal hash of UMAC and VMAC. Its one multiplication for 16
/// bytes keeps up with memory, which the standard hash does not.
size_t whole_digest(Bytes memory) {
  using Wide = __uint128_t;
  using Pair = std::array<uint64_t, 2>;
  static const auto kKey = [] {
    std::array<Pair, 256> key{};
    std::mt19937_64 random(std::random_device{}());
    for (Pair& pair : key) pair = {random(), random()};
    return key;
  }();
  size_t digest = memory.size();
  while (memory.size() >= sizeof(Pair)) {
    const size_t count = std::min(kKey.size(), memory.size() / sizeof(Pair));
    Wide sum = 0;
    for (size_t i = 0; i < count; ++i) {
      Pair words;
      std::memcpy(words.data(), &memory[i * sizeof(Pair)], sizeof(Pair));
      sum += Wide{words[0] + kKey[i][0]} * (words[1] + kKey[i][1]);
    }
    const std::array<Wide, 2> chained{digest, sum};
    digest = standard_hash(std::as_bytes(std::span(chained)));
    memory = memory.subspan(count * sizeof(Pair));
  }
  return digest ^ standard_hash(memory);
}

/// Of cache lines that are spread evenly.
size_t sampled_digest(Bytes memory) {
  constexpr size_t kGaps = 61;  // a prime, so that the samples do not all fall in one column
  constexpr size_t kSampleBytes = 64;
  // Copying first lets the cache misses overlap.
  std::array<std::byte, (kGaps + 1) * kSampleBytes> samples{};
  for (size_t i = 0; i <= kGaps; ++i) {
    const size_t start = (memory.size() - kSampleBytes) * i / kGaps;
    std::memcpy(&samples[i * kSampleBytes], &memory[start], kSampleBytes);
  }
  return whole_digest(samples);
}

}  // namespace

void note_uncounted_write() { ++uncounted_writes; }

Fingerprint::Fingerprint(Bytes memory, size_t rank, bool has_counter)
    : is_always_read_whole_(!has_counter || rank <= 1 || memory.size() <= kMostReadWhole),
      writes_seen_(uncounted_writes),
      whole_(whole_digest(memory)),
      sample_(is_always_read_whole_ ? 0 : sampled_digest(memory)) {}

bool Fingerprint::matches(Bytes memory) const {
  if (is_always_read_whole_ || memory.size() <= kMostReadWhole)
    return whole_digest(memory) == whole_;
  if (sampled_digest(memory) != sample_) return false;
  const uint64_t writes = uncounted_writes;
  const std::atomic_ref seen(writes_seen_);
  if (writes == seen) return true;
  if (whole_digest(memory) != whole_) return false;
  seen = writes;
  return true;
}

}  // namespace afterglow
