// One parallel region that runs every step of a call.
//
// There are no barriers. A step is over when its tasks are, whoever ran them, so a thread that is
// late or has lost its core holds up only the tasks that it has already taken. Each thread starts
// on its own contiguous share, which keeps rows on the same core from step to step, and then takes
// what is left of the others'.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "base/buffer.h"
#include "base/machine_code.h"
#include "runtime/threads.h"

namespace afterglow::runtime {

struct Launch {
  KernelFunction function;
  void* const* buffers;
  int64_t tasks;
};

class Region {
 public:
  struct Failure {
    size_t step;
    int32_t check;
  };

  struct Job {
    std::span<const Launch> launches;
    const int64_t* sizes;
    std::byte* scratch;  // `scratch_bytes` for each thread
    int64_t scratch_bytes;
    Team team;
    std::span<double> step_seconds;
  };

  /// Stops after the first step in which a check fails, or sooner if the caller is
  /// interrupted. All threads compute in the caller's floating-point mode. Reusing a region saves
  /// its allocations.
  std::optional<Failure> run(const Job& job);

 private:
  struct alignas(kAlignment) Counter {
    std::atomic<int64_t> value;
  };

  void work();
  void help_with(size_t step, int thread);
  static int32_t should_stop(void* context);
  void poll();
  void finish(size_t step, int64_t tasks);
  void wake_all();
  void wait_for(size_t step);

  Job job_{};
  uint32_t float_mode_ = 0;
  /// The caller, if it can be interrupted.
  std::optional<std::thread::id> poller_;
  std::exception_ptr interruption_;
  std::atomic<bool> is_interrupted_ = false;
  /// For each step, the tasks that are done, and then those taken from each thread's share.
  std::vector<Counter> counters_;
  std::chrono::steady_clock::time_point step_start_;
  std::atomic<int> arrivals_ = 0;
  std::atomic<int32_t> failed_check_ = 0;
  std::atomic<size_t> failed_step_ = 0;
  alignas(kAlignment) std::atomic<uint32_t> steps_done_ = 0;
  std::atomic<uint32_t> wakings_ = 0;
};

}  // namespace afterglow::runtime
