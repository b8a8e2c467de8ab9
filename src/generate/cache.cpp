#include "generate/cache.h"

#include <algorithm>
#include <utility>

namespace afterglow::generate {

int64_t Cache::take(int64_t count) {
  if (used_ + count > capacity_) {
    constexpr int64_t kLeastSpare = 128;
    const int64_t capacity = used_ + count + std::max(used_ / 2, kLeastSpare);
    capacity_ = 0;  // so that, if memory runs out, the next call makes the tensors alike again
    // One at a time, so that old and new are never both held whole.
    for (Array& tensor : tensors_) {
      const Array larger(tensor.dtype(), replaced(tensor.shape(), 1, capacity));
      const auto live = [&](const Array& x) {
        return x.sliced({0, 0, 0}, {1, 1, 1}, replaced(x.shape(), 1, used_));
      };
      copy(live(tensor).view(), live(larger).view());
      tensor = larger;
    }
    capacity_ = capacity;
  }
  return std::exchange(used_, used_ + count);
}

int64_t Cache::take_for(size_t lane) {
  constexpr int64_t kRun = 32;
  if (runs_.size() <= lane) runs_.resize(lane + 1);
  auto& [next, end] = runs_[lane];
  if (next == end) {
    next = take(kRun);
    end = next + kRun;
  }
  return next++;
}

void Cache::keep_only(const Sequence& sequence) {
  used_ = sequence.slots.empty() ? 0 : std::ranges::max(sequence.slots) + 1;
  runs_.clear();
}

}  // namespace afterglow::generate
