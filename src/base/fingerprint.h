// Notices that a weight's memory has changed, without keeping a copy of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace afterglow {

/// Says that something has just written to tensors without moving their version counters.
void note_uncounted_write();

/// One less is a prime, so that they do not all fall in one column.
inline constexpr size_t kMostSamples = 62;

/// The bytes of a tensor at one time. Its owner compares the version counter, if there is one.
///
/// Reading every byte on each call can cost as much as the call, so that is done only where the
/// counter may have missed an operator's write: if there is no counter, after
/// `note_uncounted_write`, and for vectors, which norms and observers update unannounced. Otherwise
/// a sample is compared, for writes that bypass the tensor, such as NumPy's.
class Fingerprint {
 public:
  /// The sample has so many cache lines, from 2 to `kMostSamples`.
  Fingerprint(std::span<const std::byte> memory, size_t rank, bool has_counter,
              size_t samples = kMostSamples);

  /// Calls may overlap.
  bool matches(std::span<const std::byte> memory) const;

 private:
  size_t samples_;
  bool is_always_read_whole_;
  mutable uint64_t writes_seen_;  // how many had been noted when the whole last matched
  size_t whole_;
  size_t sample_;
};

}  // namespace afterglow
