// The hook through which the runtime gets its threads.
#pragma once

#include <string>

namespace afterglow::runtime {

class Threads {
 public:
  using Work = void (*)(void* context);

  Threads() = default;
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  virtual ~Threads() = default;

  /// Calls `work(context)` on the calling thread and on up to `count - 1` others, and returns when
  /// all have. The others are optional and may start late: the caller alone can do everything.
  virtual void run(int count, Work work, void* context) = 0;
};

/// The threads for one call.
struct Team {
  Threads* threads = nullptr;
  int size = 1;
};

/// The CPUs that this process may use, by its affinity mask and its cgroup's quota.
int available_cpus();

/// OMP_NUM_THREADS, by which job schedulers tell a process its share, or else those CPUs.
int default_thread_count();

/// Afterglow's own pool, for a process that has no other.
Threads& own_threads();

/// The OpenMP team of a library that is already loaded, such as "libtorch_cpu.so". Two pools that
/// spin on the same cores ruin each other, so it is better to borrow than to bring one. Falls back
/// on the own pool if the library has no OpenMP, and after a fork, which OpenMP does not survive.
Threads& openmp_threads_of(const std::string& library);

}  // namespace afterglow::runtime
