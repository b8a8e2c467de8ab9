// How many threads there are, and what they take over from their caller.
#include "runtime/threads.h"

#include <fpu_control.h>
#include <sched.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "platform/cgroup.h"
#include "runtime/call_memory.h"
#include "support.h"

namespace afterglow::test {
namespace {

namespace fs = std::filesystem;

TEST(Threads, TheAvailableCpusAreThoseOfTheAffinityMask) {
  std::jthread([] {
    cpu_set_t allowed;
    ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    cpu_set_t chosen{};
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      CPU_SET(cpu, &chosen);
      ASSERT_EQ(sched_setaffinity(0, sizeof chosen, &chosen), 0);
      EXPECT_EQ(runtime::available_cpus(),
                std::min<int64_t>(CPU_COUNT(&chosen), platform::cgroup_cpus().value_or(INT64_MAX)));
    }
  }).join();
}

std::optional<int64_t> quota_with(const std::string& membership,
                                  const std::vector<std::pair<fs::path, std::string>>& files) {
  const fs::path root = fs::path(testing::TempDir()) / fmt::format("cgroups-{}", getpid());
  const auto write = [&](const fs::path& path, const std::string& text) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  };
  write("proc/self/cgroup", membership);
  for (const auto& [path, text] : files) write("sys/fs/cgroup" / path, text);
  const std::optional<int64_t> cpus = platform::cgroup_cpus(root);
  fs::remove_all(root);
  return cpus;
}

TEST(Threads, TheQuotaIsTheTightestOnThePathOfItsCgroup) {
  EXPECT_EQ(quota_with("0::/a/b", {{"a/b/cpu.max", "max 100"}}), std::nullopt);
  EXPECT_EQ(quota_with("0::/a/b", {{"a/b/cpu.max", "900 100"}, {"a/cpu.max", "250 100"}}), 3);
  EXPECT_EQ(quota_with("5:cpuset:/other\n4:cpu,cpuacct:/a/b\n0::/",
                       {{"cpu,cpuacct/a/b/cpu.cfs_quota_us", "-1"},
                        {"cpu,cpuacct/a/b/cpu.cfs_period_us", "100"},
                        {"cpu,cpuacct/a/cpu.cfs_quota_us", "400"},
                        {"cpu,cpuacct/a/cpu.cfs_period_us", "100"},
                        {"cpu/other/cpu.cfs_quota_us", "100"},
                        {"cpu/other/cpu.cfs_period_us", "100"}}),
            4);
  EXPECT_EQ(quota_with("4:cpu,cpuacct:/docker/id",
                       {{"cpu/cpu.cfs_quota_us", "200"}, {"cpu/cpu.cfs_period_us", "100"}}),
            2);
}

TEST(Threads, EachOfTwoOverlappingCallsGetsAWorker) {
  std::atomic<int> arrivals = 0;
  const auto wait_for_all_four = [](void* context) {
    auto& count = *static_cast<std::atomic<int>*>(context);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    for (++count; count < 4; std::this_thread::yield())
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
  };
  const std::jthread other([&] { runtime::own_threads().run(2, wait_for_all_four, &arrivals); });
  runtime::own_threads().run(2, wait_for_all_four, &arrivals);
}

/// Returns whether it did before.
bool flush_denormals(bool flushes) {
#ifdef __aarch64__
  constexpr unsigned kFlush = 1U << 24U;
  fpu_control_t mode = 0;
  _FPU_GETCW(mode);
  _FPU_SETCW(flushes ? mode | kFlush : mode & ~kFlush);
#else
  constexpr unsigned kFlush = 1U << 15U;
  const unsigned mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(flushes ? mode | kFlush : mode & ~kFlush);
#endif
  return (mode & kFlush) != 0;
}

/// Leaves all the work to a thread that keeps denormals.
class OneWorker final : public runtime::Threads {
 public:
  void run(int /*count*/, Work work, void* context) override {
    std::jthread([&] {
      flush_denormals(false);
      work(context);
      EXPECT_FALSE(flush_denormals(false));
    }).join();
  }
};

TEST(Threads, WorkersFlushDenormalsIfTheCallerDoes) {
  constexpr int64_t kCount = 1 << 18;
  const auto model =
      compile(fmt::format("%x = input : f32[{}]\n%y = mul %x, %x\nreturn %y", kCount)).executable;
  const Array x = Array::from(DType::F32, {kCount}, std::vector<double>(kCount, 1e-20));
  const Array y(DType::F32, {kCount});
  OneWorker worker;
  for (const bool flushes : {true, false}) {
    flush_denormals(flushes);
    Sizes none;
    model->run({.inputs = std::array{x.view()},
                .outputs = std::array{y.view().data},
                .team = {&worker, 2}},
               none);
    flush_denormals(false);
    EXPECT_EQ(std::ranges::count(y.values<double>(), 0), flushes ? kCount : 0);
  }
}

class RuntimeMemory : public testing::Test {
 protected:
  static constexpr int64_t kMegabyte = 1 << 20;

  ~RuntimeMemory() override { runtime::release_blocks_of(this); }

  void call(int64_t megabytes, int times = 1) {
    for (int i = 0; i < times; ++i) {
      memory.borrow(megabytes * kMegabyte);
      memory.give_back();
    }
  }

  runtime::CallMemory memory{this};
};

TEST_F(RuntimeMemory, StaysWhileRecentCallsNeedItAndNoLonger) {
  for (int round = 0; round < 10; ++round) {
    call(100);
    call(10, 3);
    EXPECT_EQ(runtime::idle_bytes(), 100 * kMegabyte);
  }
  call(10, 10);
  EXPECT_LE(runtime::idle_bytes(), 20 * kMegabyte);
}

TEST_F(RuntimeMemory, OfOverlappingCallsGoesWhenTheyNoLongerOverlap) {
  std::vector<runtime::CallMemory> crowd(8, memory);
  for (int round = 0; round < 20; ++round) {
    for (runtime::CallMemory& one : crowd) one.borrow(10 * kMegabyte);
    for (runtime::CallMemory& one : crowd) one.give_back();
    EXPECT_EQ(runtime::idle_bytes(), 80 * kMegabyte);
  }
  call(10, 10);
  EXPECT_EQ(runtime::idle_bytes(), 10 * kMegabyte);
}

}  // namespace
}  // namespace afterglow::test
