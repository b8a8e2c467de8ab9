#pragma once

#include <chrono>

#include "platform/relax.h"

namespace afterglow::platform {

/// Spins until `is_ready()`, and says whether that happened in time. Spinning saves the tens of
/// microseconds that waking up takes, but for longer than that it only takes the core from others.
template <typename Predicate>
bool spin_until(const Predicate& is_ready) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kPatience = std::chrono::microseconds(200);
  constexpr int kTriesPerClockReading = 64;
  if (is_ready()) return true;
  for (const auto deadline = Clock::now() + kPatience; Clock::now() < deadline;) {
    for (int i = 0; i < kTriesPerClockReading; ++i) {
      relax();
      if (is_ready()) return true;
    }
  }
  return false;
}

}  // namespace afterglow::platform
