#include "base/interrupt.h"

#include <ctime>
#include <utility>

namespace afterglow {
namespace {

/// A poll may wait 5 ms for Python's lock. Work that is shorter than this never polls.
constexpr std::chrono::milliseconds kPeriod(200);

thread_local Interruptible* innermost = nullptr;

}  // namespace

Interruptible::Interruptible(Poll poll)
    : poll_(poll), due_(coarse_time() + kPeriod), outer_(std::exchange(innermost, this)) {}

Interruptible::~Interruptible() { innermost = outer_; }

void check_interrupt() {
  Interruptible* scope = innermost;
  if (scope == nullptr || coarse_time() < scope->due_) return;
  innermost = nullptr;  // what the poll runs is no part of the work, nor is what follows a throw
  scope->poll_();
  innermost = scope;
  scope->due_ = coarse_time() + kPeriod;
}

bool is_interruptible() { return innermost != nullptr; }

std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace afterglow
