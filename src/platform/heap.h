#pragma once

namespace afterglow::platform {

/// Gives the heap's free pages back to the system. A compilation leaves many between what it keeps.
void trim_heap();

}  // namespace afterglow::platform
