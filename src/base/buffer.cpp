#include "base/buffer.h"

#include <sys/mman.h>

#include <new>

namespace afterglow {

Buffer allocate(int64_t bytes) {
  // Huge pages spare kernels their TLB misses, and the compiler most of its page faults.
  constexpr int64_t kHugePage = int64_t{2} << 20;
  if (bytes < 0) throw std::bad_alloc();
  const bool huge = bytes >= kHugePage;
  const auto alignment = static_cast<std::align_val_t>(huge ? kHugePage : kAlignment);
  void* memory = ::operator new(bytes, alignment);
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);  // only a hint, so failure is fine
  return {static_cast<std::byte*>(memory),
          [alignment](std::byte* block) { ::operator delete(block, alignment); }};
}

}  // namespace afterglow
