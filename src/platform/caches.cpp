#include "platform/caches.h"

#include <unistd.h>

#include <algorithm>

namespace afterglow::platform {

std::optional<int64_t> l2_bytes() {
  // A larger one is shared by several cores, or made up by a hypervisor.
  constexpr int64_t kMostPrivate = int64_t{2} << 20;
  const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? std::optional(std::min(bytes, kMostPrivate)) : std::nullopt;
}

}  // namespace afterglow::platform
