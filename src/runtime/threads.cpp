#include "runtime/threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/spin.h"

namespace afterglow::runtime {
namespace {

/// How many forks lie between this process and the one that loaded the library.
std::atomic<int> forks = 0;
const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { ++forks; });

/// Serves one caller at a time. Any other that comes meanwhile works alone.
class Pool {
 public:
  int birth() const { return birth_; }

  void run(int count, Threads::Work work, void* context) {
    const std::unique_lock lock(in_use_, std::try_to_lock);
    if (!lock) {
      work(context);
      return;
    }
    hire(count - 1);
    work_ = work;
    context_ = context;
    finished_ = 0;
    const int offered = std::min(count - 1, workers_);
    tickets_ = offered;
    tickets_.notify_all();
    work(context);
    const int taken = offered - tickets_.exchange(0);  // whoever has not started need not
    while (!spin_until([&] { return finished_ == taken; })) std::this_thread::yield();
  }

 private:
  void hire(int wanted) try {
    for (; workers_ < wanted; ++workers_) std::thread([this] { serve(); }).detach();
  } catch (const std::system_error&) {
    return;  // the system allows no more threads, and fewer will do
  }

  [[noreturn]] void serve() {
    while (true) {
      if (!spin_until([this] { return tickets_ > 0; })) tickets_.wait(0);
      if (int left = tickets_; left > 0 && tickets_.compare_exchange_weak(left, left - 1)) {
        work_(context_);
        ++finished_;
      }
    }
  }

  int birth_ = forks;
  std::mutex in_use_;
  int workers_ = 0;
  Threads::Work work_ = nullptr;
  void* context_ = nullptr;
  std::atomic<int> tickets_ = 0;
  std::atomic<int> finished_ = 0;
};

class OwnThreads final : public Threads {
 public:
  void run(int count, Work work, void* context) override {
    // A pool is never destroyed: its workers outlive main, and after a fork they are gone.
    Pool* pool = pool_;
    if (pool == nullptr || pool->birth() != forks) {
      auto fresh = std::make_unique<Pool>();
      if (pool_.compare_exchange_strong(pool, fresh.get())) pool = fresh.release();
    }
    pool->run(count, work, context);
  }

 private:
  std::atomic<Pool*> pool_ = nullptr;
};

class OpenMpThreads final : public Threads {
 public:
  explicit OpenMpThreads(const std::string& library) {
    // The lookup covers the library's dependencies. GNU's, LLVM's and Intel's all have this entry.
    if (void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      parallel_ = reinterpret_cast<Parallel>(dlsym(handle, "GOMP_parallel"));
    }
  }

  void run(int count, Work work, void* context) override {
    if (parallel_ == nullptr || forks > 0) {
      own_threads().run(count, work, context);
    } else {
      parallel_(work, context, count, 0);
    }
  }

 private:
  using Parallel = void (*)(Work, void*, unsigned threads, unsigned flags);
  Parallel parallel_ = nullptr;
};

/// The tightest CPU quota on this process's cgroup and those above it, rounded up.
int cgroup_cpus() {
  namespace fs = std::filesystem;
  int64_t cpus = CPU_SETSIZE;
  const auto limit = [&](std::istream& quota_file, std::istream& period_file) {
    int64_t quota = 0;
    int64_t period = 0;
    if (quota_file >> quota && period_file >> period && quota > 0 && period > 0) {
      cpus = std::min(cpus, (quota + period - 1) / period);
    }
  };
  const fs::path root = "/sys/fs/cgroup";
  std::ifstream membership("/proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    if (!line.starts_with("0::/")) continue;
    for (fs::path group = line.substr(4);; group = group.parent_path()) {
      std::ifstream both(root / group / "cpu.max");
      limit(both, both);
      if (!group.has_relative_path()) break;
    }
  }
  std::ifstream v1_quota(root / "cpu/cpu.cfs_quota_us");
  std::ifstream v1_period(root / "cpu/cpu.cfs_period_us");
  limit(v1_quota, v1_period);
  return static_cast<int>(cpus);
}

}  // namespace

int available_cpus() {
  static const int kQuota = cgroup_cpus();
  cpu_set_t allowed;
  const int cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(cpus, 1, kQuota);
}

int default_thread_count() {
  const char* given =
      std::getenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe): we never set any
  int count = 0;
  if (given != nullptr) std::from_chars(given, given + std::strlen(given), count);
  return count > 0 ? count : available_cpus();
}

Threads& own_threads() {
  static OwnThreads threads;
  return threads;
}

Threads& openmp_threads_of(const std::string& library) {
  static std::mutex mutex;
  static std::map<std::string, OpenMpThreads> known;
  const std::scoped_lock lock(mutex);
  return known.try_emplace(library, library).first->second;
}

}  // namespace afterglow::runtime
