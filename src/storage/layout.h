// What the writer and the reader of a model file share.
#pragma once

#include <zlib.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/stored.h"

namespace afterglow::storage {

/// Little-endian, as is every CPU that we run on.
struct Preamble {
  std::array<char, kSavedMagic.size()> magic;
  uint32_t version;
  uint64_t header_bytes;
};
static_assert(sizeof(Preamble) == 24);

using Checksum = uint32_t;

inline Checksum checksum(std::span<const std::byte> bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

/// Tensors start at multiples of this, so that a mapped file can be read where it lies.
inline constexpr int64_t kSectionAlignment = 64;

/// A header that would shrink more is stored as it is, so that a small file is quick to refuse.
inline constexpr int64_t kMostHeaderInflation = 64;

/// A larger tensor is never compressed.
inline constexpr int64_t kMostInflatedBytes = int64_t{1} << 20;

/// Puts a header through all of the reader's checks, as if it took `stored_bytes` and its
/// tensors followed in a file of `file_bytes`. Throws Error with the cause.
void check_header(std::string_view text, int64_t stored_bytes, int64_t file_bytes);

}  // namespace afterglow::storage
