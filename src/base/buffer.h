// Raw memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace afterglow {

/// Of every allocation and of everything placed inside one: a cache line, and the widest vector.
inline constexpr int64_t kAlignment = 64;

constexpr int64_t aligned(int64_t bytes) { return (bytes + kAlignment - 1) & -kAlignment; }

using Buffer = std::shared_ptr<std::byte>;

/// Uninitialised memory, on huge pages if it is large. Throws std::bad_alloc.
Buffer allocate(int64_t bytes);

}  // namespace afterglow
