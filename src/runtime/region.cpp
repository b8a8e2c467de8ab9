#include "runtime/region.h"

#include "base/interrupt.h"
#include "base/machine_code.h"

namespace afterglow::runtime {

static_assert(sizeof(scratch_header) == sizeof(ScratchHeader) &&
              offsetof(scratch_header, should_stop) == offsetof(ScratchHeader, should_stop));

int32_t Region::run(Team team) {
  const auto next = [](void* context, kernel_call* call) -> int {
    auto& self = *static_cast<Region*>(context);
    try {
      return self.next(*call) ? 1 : 0;
    } catch (...) {
      self.failure_ = std::current_exception();
      return 0;
    }
  };
  const auto should_stop = [](void* context) -> int32_t {
    return static_cast<Region*>(context)->is_interrupted() ? 1 : 0;
  };
  const auto run_team = [](void* pool, int count, Threads::Work work, void* shared) {
    static_cast<Threads*>(pool)->run(count, work, shared);
  };
  if (is_interruptible()) poller_ = std::this_thread::get_id();
  const region job{.next = next,
                   .should_stop = poller_ ? +should_stop : nullptr,
                   .context = this,
                   .threads = team.size,
                   .run_team = run_team,
                   .pool = team.threads};
  const int32_t failed_check = run_region(&job);
  if (interruption_) std::rethrow_exception(interruption_);
  if (failure_) std::rethrow_exception(failure_);
  return failed_check;
}

bool Region::is_interrupted() {
  try {
    if (poller_ == std::this_thread::get_id()) check_interrupt();
  } catch (...) {
    interruption_ = std::current_exception();
    is_interrupted_ = true;
  }
  return is_interrupted_.load(std::memory_order_relaxed);
}

}  // namespace afterglow::runtime
