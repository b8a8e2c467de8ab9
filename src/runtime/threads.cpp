#include "runtime/threads.h"

#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include "base/room.h"
#include "platform/cgroup.h"
#include "platform/fork.h"
#include "runtime/pool.h"

namespace afterglow::runtime {
namespace {

class OwnThreads final : public Threads {
 public:
  void run(int count, Work work, void* context) override { pool_.get().run(count, work, context); }

 private:
  platform::PerProcess<Pool> pool_;
};

class OpenMpThreads final : public Threads {
 public:
  explicit OpenMpThreads(const std::string& library) {
    constexpr const char* kEntry = "GOMP_parallel";  // GNU's, LLVM's and Intel's all have it
    void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    void* among_dependencies = handle == nullptr ? nullptr : dlsym(handle, kEntry);
    if (among_dependencies == nullptr) return;
    // The library's own calls look in the global scope first, where LD_PRELOAD may have put
    // another.
    void* global = dlsym(RTLD_DEFAULT, kEntry);
    parallel_ = reinterpret_cast<Parallel>(global == nullptr ? among_dependencies : global);
  }

  void run(int count, Work work, void* context) override {
    if (parallel_ == nullptr || platform::is_forked()) {
      own_threads().run(count, work, context);
    } else if (can_start(count)) {
      parallel_(work, context, count, 0);
    } else {
      work(context);
    }
  }

 private:
  using Parallel = void (*)(Work, void*, unsigned threads, unsigned flags);

  /// OpenMP ends the process if a thread's stack does not fit. Each caller has its own team.
  static bool can_start(int count) {
    constexpr int64_t kRoomPerThread = int64_t{16} << 20;
    thread_local int started = 1;
    if (count > started && !has_room((count - started) * kRoomPerThread)) return false;
    started = count;
    return true;
  }

  Parallel parallel_ = nullptr;
};

}  // namespace

int available_cpus() {
  static const int64_t kQuota = platform::cgroup_cpus().value_or(INT64_MAX);
  cpu_set_t allowed;
  const int cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : static_cast<int>(std::thread::hardware_concurrency());
  return static_cast<int>(std::clamp<int64_t>(cpus, 1, kQuota));
}

int default_thread_count() {
  const char* given =
      std::getenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe): we never set any
  int count = 0;
  if (given != nullptr) std::from_chars(given, given + std::strlen(given), count);
  return count > 0 ? count : available_cpus();
}

Threads& own_threads() {
  static auto* threads = new OwnThreads;  // its workers outlive main
  return *threads;
}

Threads& openmp_threads_of(const std::string& library) {
  static std::mutex mutex;
  static std::map<std::string, OpenMpThreads> known;
  const std::scoped_lock lock(mutex);
  return known.try_emplace(library, library).first->second;
}

}  // namespace afterglow::runtime
