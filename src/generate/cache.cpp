#include "generate/cache.h"

#include <algorithm>
#include <utility>

namespace afterglow::generate {

/// With room to grow.
static int64_t capacity_for(int64_t slots) {
  constexpr int64_t kLeastSpare = 128;
  return slots + std::max(slots / 2, kLeastSpare);
}

void Cache::resize(int64_t capacity) {
  capacity_ = 0;  // so that, if memory runs out, the next call makes the tensors alike again
  // One at a time, so that old and new are never both held whole.
  for (Array& tensor : tensors_) {
    const Array moved(tensor.dtype(), replaced(tensor.shape(), 1, capacity));
    const auto live = [&](const Array& x) {
      return x.sliced({0, 0, 0}, {1, 1, 1}, replaced(x.shape(), 1, used_));
    };
    copy(live(tensor).view(), live(moved).view());
    tensor = moved;
  }
  capacity_ = capacity;
}

int64_t Cache::take(int64_t count) {
  if (used_ + count > capacity_) resize(count + capacity_for(used_));
  return std::exchange(used_, used_ + count);
}

void Cache::shrink() {
  if (capacity_ > 2 * capacity_for(used_)) resize(capacity_for(used_));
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
