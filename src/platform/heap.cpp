#include "platform/heap.h"

#include <malloc.h>

namespace afterglow::platform {

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace afterglow::platform
