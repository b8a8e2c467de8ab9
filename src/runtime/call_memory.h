// The memory that calls work in.
//
// Fresh pages can cost as much as the work that is done in them, so a call borrows a block that an
// earlier one has used, of whichever program. Blocks that recent calls did not need go back to the
// system, where a call needs a block only if it fills half of it.
#pragma once

#include <chrono>

#include "base/buffer.h"

namespace afterglow::runtime {

struct Block {
  Buffer memory;
  int64_t bytes = 0;
  const void* needed_by = nullptr;  // the program that last needed it
  std::chrono::steady_clock::time_point needed_at;
};

/// Serves one call of a program after another.
class CallMemory {
 public:
  explicit CallMemory(const void* program) : program_(program) {}

  /// Uninitialised, and valid until `give_back`. Throws std::bad_alloc.
  std::byte* borrow(int64_t bytes);
  void give_back();

 private:
  const void* program_;
  Block small_;  // is kept, which spares the quickest calls a lock
  Block borrowed_;
  int64_t wanted_bytes_ = 0;
  int calls_since_review_ = 0;
  std::chrono::steady_clock::time_point reviewed_at_;
};

/// Gives the system the idle blocks that this program was the last to need.
void release_blocks_of(const void* program);

/// What all programs together keep for later calls.
int64_t idle_bytes();

}  // namespace afterglow::runtime
