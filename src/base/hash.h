// Hashes of bytes, by XXH3. They tell contents apart, and are no defence against an adversary.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace afterglow {

uint64_t hash(std::span<const std::byte> bytes);

/// 128 bits in hexadecimal, so that it can stand for the bytes.
std::string digest(std::span<const std::byte> bytes);
inline std::string digest(std::string_view text) { return digest(std::as_bytes(std::span(text))); }

}  // namespace afterglow
