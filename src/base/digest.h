// Notices that memory has changed, without keeping a copy of it.
#pragma once

#include <cstddef>
#include <span>

namespace afterglow {

/// Covers every byte of up to 32 KiB. Reading more on each call would cost more than the call, so
/// of a larger block it covers 62 cache lines that are spread evenly.
size_t sampled_digest(std::span<const std::byte> memory);

}  // namespace afterglow
