#include "runtime/region.h"

#include <algorithm>

#include "runtime/spin.h"

namespace afterglow::runtime {

std::optional<Region::Failure> Region::run(const Job& job) {
  job_ = job;
  const size_t counters = job.launches.size() * (job.team.size + 1);
  if (counters_.size() != counters) counters_ = std::vector<Counter>(counters);
  for (Counter& counter : counters_) counter.value.store(0, std::memory_order_relaxed);
  arrivals_ = 0;
  failed_check_ = 0;
  steps_done_ = 0;
  if (!job.step_seconds.empty()) step_start_ = std::chrono::steady_clock::now();

  if (job.team.size == 1) {
    work();
  } else {
    job.team.threads->run(
        job.team.size, [](void* region) { static_cast<Region*>(region)->work(); }, this);
  }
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
  constexpr int64_t kPiecesPerShare = 16;
  const Launch& launch = job_.launches[step];
  const int threads = job_.team.size;
  void* scratch = job_.scratch + (thread * job_.scratch_bytes);
  *static_cast<int64_t*>(scratch) = 0;
  const int64_t piece =
      threads == 1 ? launch.tasks : std::max<int64_t>(launch.tasks / threads / kPiecesPerShare, 1);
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
      const int64_t first = start + taken.fetch_add(piece, std::memory_order_relaxed);
      const int64_t last = std::min(first + piece, end);
      if (first >= last) break;
      if (const int32_t check = launch.function(launch.buffers, job_.sizes, first, last, scratch)) {
        failed_step_ = step;
        failed_check_ = check;
      }
      done += last - first;
    }
  }
  if (done > 0) finish(step, done);
}

void Region::finish(size_t step, int64_t tasks) {
  std::atomic<int64_t>& done = counters_[step * (job_.team.size + 1)].value;
  if (done.fetch_add(tasks) + tasks < job_.launches[step].tasks) return;
  if (step < job_.step_seconds.size()) {
    const auto now = std::chrono::steady_clock::now();
    job_.step_seconds[step] = std::chrono::duration<double>(now - step_start_).count();
    step_start_ = now;
  }
  steps_done_ = failed_check_ == 0 ? step + 1 : job_.launches.size();
  steps_done_.notify_all();
}

void Region::wait_for(size_t step) {
  if (!spin_until([&] { return steps_done_ > step; })) steps_done_.wait(step);
}

}  // namespace afterglow::runtime
