#include "runtime/region.h"

#include <xmmintrin.h>

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "platform/spin.h"

namespace afterglow::runtime {
namespace {

/// The bits of MXCSR that say how to round and whether to flush denormals, without its flags.
uint32_t float_mode() { return _mm_getcsr() & ~uint32_t{_MM_EXCEPT_MASK}; }

/// How many of a step's tasks a thread takes at a time. Nothing is known of what a task costs, so
/// in a call that can be interrupted, pieces start at one and grow for as long as they are quick.
class Pieces {
 public:
  Pieces(int64_t tasks, int threads, bool is_interruptible) {
    constexpr int64_t kPiecesPerShare = 16;
    constexpr int64_t kLeastAlone = 64;  // a lone thread has no load to balance
    most_ = std::max(tasks / threads / kPiecesPerShare,
                     threads == 1 ? std::min(tasks, kLeastAlone) : 1);
    size_ = is_interruptible ? 1 : most_;
    if (size_ < most_) start_ = coarse_time();
  }

  int64_t size() const { return size_; }

  void note_one_done() {
    constexpr std::chrono::milliseconds kQuick(10);
    constexpr int64_t kGrowth = 8;
    if (size_ == most_) return;
    const std::chrono::nanoseconds now = coarse_time();
    if (now - std::exchange(start_, now) <= kQuick) size_ = std::min(size_ * kGrowth, most_);
  }

 private:
  int64_t most_;
  int64_t size_;
  std::chrono::nanoseconds start_{};
};

}  // namespace

std::optional<Region::Failure> Region::run(const Job& job) {
  job_ = job;
  const size_t counters = job.launches.size() * (job.team.size + 1);
  if (counters_.size() != counters) counters_ = std::vector<Counter>(counters);
  for (Counter& counter : counters_) counter.value.store(0, std::memory_order_relaxed);
  arrivals_ = 0;
  failed_check_ = 0;
  steps_done_ = 0;
  is_interrupted_.store(false, std::memory_order_relaxed);
  poller_ = is_interruptible() ? std::optional(std::this_thread::get_id()) : std::nullopt;
  if (!job.step_seconds.empty()) step_start_ = std::chrono::steady_clock::now();

  if (job.team.size == 1) {
    work();
  } else {
    float_mode_ = float_mode();
    const auto work_in_callers_mode = [](void* context) {
      auto& region = *static_cast<Region*>(context);
      const uint32_t own = float_mode();
      if (own != region.float_mode_) _mm_setcsr(region.float_mode_);
      region.work();
      if (own != region.float_mode_) _mm_setcsr(own);
    };
    job.team.threads->run(job.team.size, work_in_callers_mode, this);
  }
  if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
  if (failed_check_ == 0) return std::nullopt;
  return Failure{failed_step_, failed_check_};
}

void Region::work() {
  const int thread = arrivals_++ % job_.team.size;
  for (size_t step = steps_done_; step < job_.launches.size(); step = steps_done_) {
    help_with(step, thread);
    wait_for(step);
  }
}

void Region::help_with(size_t step, int thread) {
  const Launch& launch = job_.launches[step];
  const int threads = job_.team.size;
  void* scratch = job_.scratch + (thread * job_.scratch_bytes);
  *static_cast<ScratchHeader*>(scratch) = {.should_stop = poller_ ? should_stop : nullptr,
                                           .context = this};
  Pieces pieces(launch.tasks, threads, poller_.has_value());
  const auto share_start = [&](int64_t owner) {
    return ((launch.tasks * owner) + threads - 1) / threads;
  };

  int64_t done = 0;
  for (int turn = 0; turn < threads; ++turn) {
    const int owner = (thread + turn) % threads;
    std::atomic<int64_t>& taken = counters_[(step * (threads + 1)) + 1 + owner].value;
    const int64_t start = share_start(owner);
    const int64_t end = share_start(owner + 1);
    while (start + taken.load(std::memory_order_relaxed) < end) {
      // After an interruption the tasks are still taken, but not run, so the step ends as usual.
      const bool skips = is_interrupted_.load(std::memory_order_relaxed);
      const int64_t piece = skips ? end - start : pieces.size();
      const int64_t first = start + taken.fetch_add(piece, std::memory_order_relaxed);
      const int64_t last = std::min(first + piece, end);
      if (first >= last) break;
      done += last - first;
      if (skips) break;
      if (const int32_t check = launch.function(launch.buffers, job_.sizes, first, last, scratch)) {
        failed_step_ = step;
        failed_check_ = check;
      }
      if (last < end) pieces.note_one_done();
      poll();
    }
  }
  if (done == 0) poll();  // others may get every step's only task
  if (done > 0) finish(step, done);
}

int32_t Region::should_stop(void* context) {
  auto& region = *static_cast<Region*>(context);
  region.poll();
  region.wake_all();  // the caller may be waiting for this task, and only it can poll
  return region.is_interrupted_ ? 1 : 0;
}

void Region::poll() try {
  if (poller_ == std::this_thread::get_id()) check_interrupt();
} catch (...) {
  interruption_ = std::current_exception();  // it must not unwind past threads that still work
  is_interrupted_ = true;
}

void Region::finish(size_t step, int64_t tasks) {
  std::atomic<int64_t>& done = counters_[step * (job_.team.size + 1)].value;
  if (done.fetch_add(tasks) + tasks < job_.launches[step].tasks) return;
  if (step < job_.step_seconds.size()) {
    const auto now = std::chrono::steady_clock::now();
    job_.step_seconds[step] = std::chrono::duration<double>(now - step_start_).count();
    step_start_ = now;
  }
  steps_done_ = failed_check_ == 0 && !is_interrupted_ ? step + 1 : job_.launches.size();
  wake_all();
}

void Region::wake_all() {
  ++wakings_;
  wakings_.notify_all();
}

void Region::wait_for(size_t step) {
  if (platform::spin_until([&] { return steps_done_ > step; })) return;
  for (uint32_t seen = wakings_; steps_done_ <= step; seen = wakings_) {
    wakings_.wait(seen);
    poll();
  }
}

}  // namespace afterglow::runtime
