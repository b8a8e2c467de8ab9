// The sizes of this CPU's caches.
#pragma once

#include <cstdint>
#include <optional>

namespace afterglow::platform {

/// Of one core. Nothing if the system does not tell.
std::optional<int64_t> l2_bytes();

}  // namespace afterglow::platform
