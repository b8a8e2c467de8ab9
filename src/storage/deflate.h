// Compresses the small parts of a file, which add up to a share of a quantized model that counts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace afterglow::storage {

/// The first byte of what `deflated` returns. No JSON text starts with it.
inline constexpr char kDeflatedStart = 0x78;

/// A zlib stream of the elements' first bytes, then of their second bytes, and so on. That keeps
/// exponents together, and the zeros of numbers that were rounded.
std::vector<std::byte> deflated(std::span<const std::byte> elements, size_t element_bytes = 1);

/// Throws FormatError unless it is such a stream, of at most `most_bytes`.
std::vector<std::byte> inflated(std::span<const std::byte> stream, size_t most_bytes,
                                size_t element_bytes = 1);

}  // namespace afterglow::storage
