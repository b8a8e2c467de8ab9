// The scheduler for C++: it takes exceptions, interruptions and our threads past the C.
#pragma once

#include <atomic>
#include <exception>
#include <optional>
#include <thread>

#include "runtime/scheduler.h"
#include "runtime/threads.h"

namespace afterglow::runtime {

/// A source of kernels to run.
class Region {
 public:
  Region() = default;
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  /// Returns the number of the check that failed in the last kernel, or 0. Throws what `next` does,
  /// and what interrupts the caller.
  int32_t run(Team team);

 protected:
  /// False at the end. Any of the team's threads may call it, but only while no kernel runs.
  virtual bool next(kernel_call& call) = 0;
  /// For a `next` that may take long.
  bool is_interrupted();

 private:
  /// The caller, if it can be interrupted.
  std::optional<std::thread::id> poller_;
  std::atomic<bool> is_interrupted_ = false;
  // Neither may unwind past threads that still work.
  std::exception_ptr interruption_;
  std::exception_ptr failure_;
};

}  // namespace afterglow::runtime
