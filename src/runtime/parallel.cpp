#include "runtime/parallel.h"

#include <atomic>
#include <exception>

#include "base/interrupt.h"
#include "base/room.h"

namespace afterglow::runtime {

void parallel_for(Team team, size_t count, const std::function<void(size_t)>& job) {
  std::atomic<size_t> next = 0;
  std::atomic_flag has_failed;
  std::exception_ptr failure;
  auto work = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) {
        check_interrupt();
        job(i);
      }
    } catch (...) {
      next = count;
      if (!has_failed.test_and_set()) failure = std::current_exception();
    }
  };
  // glibc reserves 128 MB for a thread's heap. Without one each allocation takes a page, and it
  // ends the process if a thread's variables do not fit.
  constexpr int64_t kRoomPerThread = int64_t{160} << 20;
  if (count > 1 && team.size > 1 && has_room(team.size * kRoomPerThread)) {
    team.threads->run(team.size, [](void* w) { (*static_cast<decltype(work)*>(w))(); }, &work);
  } else {
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace afterglow::runtime
