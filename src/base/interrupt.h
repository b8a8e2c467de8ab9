// Lets whoever started long work end it, as Python does on Ctrl-C.
#pragma once

#include <chrono>

namespace afterglow {

/// While one lives, `check_interrupt` on its thread calls `poll` a few times a second. That ends
/// the work by throwing something other than an Error, which a pass might take for a refusal.
class Interruptible {
 public:
  using Poll = void (*)();

  explicit Interruptible(Poll poll);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  friend void check_interrupt();

  Poll poll_;
  std::chrono::nanoseconds due_;
  Interruptible* outer_;
};

/// For any loop that may take long. It costs about ten nanoseconds.
void check_interrupt();

/// The same for a loop whose iterations are quicker than that.
inline void check_interrupt_at(size_t iteration) {
  constexpr size_t kInterval = size_t{1} << 14U;
  if (iteration % kInterval == kInterval - 1) check_interrupt();
}

/// Whether this thread is within an Interruptible.
bool is_interruptible();

/// A monotonic time that is quick to read, because it moves in steps of up to 10 ms.
std::chrono::nanoseconds coarse_time();

}  // namespace afterglow
