// Calls in which an input that is written to shares memory with another.
//
// Compiled code takes them to be apart. Where it reads the other only before the write, it runs on
// a copy. Otherwise the interpreter follows each write through the caller's memory, which is slow
// but gives eager's answer.
#pragma once

#include <functional>
#include <memory>

#include "runtime/executable.h"

namespace afterglow::runtime {

/// What a program does with the inputs that it writes to.
struct Aliasing {
  /// In the order of their last writes.
  Ints written;
  /// The inputs that are read after a write to another.
  Ints reread;
  /// If not, any overlap is refused.
  bool may_overlap = false;
};

using FollowWrites = std::function<void(const Signature&, const CallFrame&, Sizes&)>;

/// Without `follow`, a call that would need it is refused.
std::shared_ptr<const Executable> guard_overlaps(std::shared_ptr<const Executable> apart,
                                                 Aliasing aliasing, FollowWrites follow = {});

}  // namespace afterglow::runtime
