#pragma once

#include <cstdint>

namespace afterglow {

/// Whether the process's limits would let it map this much more. It is asked before entering a
/// library that ends the process when memory runs out.
bool has_room(int64_t bytes);

}  // namespace afterglow
