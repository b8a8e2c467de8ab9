// The order in which threads take a kernel's tasks.
#include <atomic>
#include <utility>

#include "runtime/region.h"
#include "support.h"

namespace afterglow::test {
namespace {

/// One kernel, whose tasks note how often they ran, and how many had started before.
class Tasks final : public runtime::Region {
 public:
  Tasks(int64_t count, bool is_backward) : runs(count), turns(count), is_backward_(is_backward) {}

  std::vector<std::atomic<int>> runs;
  Ints turns;

 private:
  static int32_t kernel(void* const* buffers, const int64_t* /*sizes*/, int64_t begin, int64_t end,
                        void* /*scratch*/) {
    auto& self = *static_cast<Tasks*>(buffers[0]);
    for (int64_t task = begin; task < end; ++task) {
      ++self.runs.at(task);
      self.turns[task] = self.started_++;
    }
    return 0;
  }

  bool next(kernel_call& call) override {
    call = {.kernel = kernel,
            .buffers = &self_,
            .tasks = std::ssize(runs),
            .scratch = reinterpret_cast<char*>(scratch_.data()),
            .scratch_bytes = sizeof(scratch_header),
            .is_backward = is_backward_ ? 1 : 0};
    return !std::exchange(is_done_, true);
  }

  bool is_backward_;
  bool is_done_ = false;
  void* self_ = this;
  std::array<scratch_header, 3> scratch_{};
  std::atomic<int64_t> started_ = 0;
};

TEST(Region, EachTaskRunsOnceInEitherDirection) {
  for (const int64_t count : {1, 2, 7, 100, 1001}) {
    for (const int threads : {1, 2, 3}) {
      for (const bool is_backward : {false, true}) {
        Tasks tasks(count, is_backward);
        ASSERT_EQ(tasks.run({&runtime::own_threads(), threads}), 0);
        for (const std::atomic<int>& runs : tasks.runs) EXPECT_EQ(runs.load(), 1);
      }
    }
  }
}

TEST(Region, BackwardStartsWhereForwardEnds) {
  Tasks tasks(4, true);
  tasks.run({&runtime::own_threads(), 1});
  EXPECT_EQ(tasks.turns, (Ints{3, 2, 1, 0}));
}

}  // namespace
}  // namespace afterglow::test
