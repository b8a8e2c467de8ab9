#include "runtime/call_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>
#include <vector>

#include "platform/fork.h"

namespace afterglow::runtime {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kMostSmallBytes = int64_t{64} << 10;
/// So little is not worth the page faults of taking it again.
constexpr int64_t kHarmlessBytes = int64_t{8} << 20;
constexpr int kRecentCalls = 5;
/// One program's calls say little about another's, which may just be the next stage of the model.
constexpr std::chrono::seconds kRecentForOthers(1);

Block new_block(int64_t bytes) {
  const Buffer allocation = allocate(bytes);
  // malloc keeps freed blocks of up to 32 MB, in a heap for each thread, so they are emptied first.
  const auto empty = [bytes, allocation](std::byte* start) {
    constexpr int64_t kPage = 4096;
    const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % kPage);
    madvise(start + skipped, (bytes - skipped) & -kPage, MADV_DONTNEED);
  };
  return {Buffer(allocation.get(), empty), bytes};
}

/// The idle blocks, from the smallest. They are freed outside the lock, since that takes long.
class Shelf {
 public:
  int64_t bytes() const { return bytes_; }

  /// The smallest that is large enough, or else the largest, or else an empty one.
  Block take(int64_t bytes) {
    const std::scoped_lock lock(platform::process_mutex());
    if (blocks_.empty()) return {};
    return remove(
        std::min(std::ranges::lower_bound(blocks_, bytes, {}, &Block::bytes), blocks_.end() - 1));
  }

  /// Ahead of its equals, so that the same few are used again and the rest grow stale.
  void put(Block block) {
    const std::scoped_lock lock(platform::process_mutex());
    const auto place = std::ranges::lower_bound(blocks_, block.bytes, {}, &Block::bytes);
    bytes_ += blocks_.insert(place, std::move(block))->bytes;
  }

  void release_if(const auto& is_unwanted) {
    while (take_if(is_unwanted).memory) {
    }
  }

 private:
  Block take_if(const auto& is_chosen) {
    const std::scoped_lock lock(platform::process_mutex());
    const auto chosen = std::ranges::find_if(blocks_, is_chosen);
    return chosen == blocks_.end() ? Block() : remove(chosen);
  }

  Block remove(std::vector<Block>::iterator place) {
    Block block = std::move(*place);
    blocks_.erase(place);
    bytes_ -= block.bytes;
    return block;
  }

  std::vector<Block> blocks_;
  std::atomic<int64_t> bytes_ = 0;
};

Shelf& shelf() {
  static auto* shelf = new Shelf;  // programs may outlive main
  return *shelf;
}

/// With some to spare if it replaces a smaller one, as a decoder's calls grow a little each time.
Block block_of_at_least(int64_t bytes) {
  Block block = shelf().take(bytes);
  if (block.bytes >= bytes) return block;
  const int64_t spare = block.memory ? bytes / 8 : 0;
  block = {};  // first, so that old and new are never both held
  try {
    return new_block(bytes + spare);
  } catch (const std::bad_alloc&) {
    shelf().release_if([](const Block& /*unused*/) { return true; });
    return new_block(bytes);
  }
}

}  // namespace

std::byte* CallMemory::borrow(int64_t bytes) {
  wanted_bytes_ = bytes;
  if (bytes > kMostSmallBytes) {
    borrowed_ = block_of_at_least(bytes);
    return borrowed_.memory.get();
  }
  if (!small_.memory || small_.bytes < bytes) small_ = {allocate(bytes), bytes};
  return small_.memory.get();
}

void CallMemory::give_back() {
  if (borrowed_.memory) {
    if (2 * wanted_bytes_ >= borrowed_.bytes) {
      borrowed_.needed_by = program_;
      borrowed_.needed_at = Clock::now();
    }
    shelf().put(std::exchange(borrowed_, {}));
  }
  // Each of a program's overlapping calls counts for itself, so a steady crowd keeps its blocks.
  if (shelf().bytes() <= kHarmlessBytes || ++calls_since_review_ < kRecentCalls) return;
  calls_since_review_ = 0;
  const Clock::time_point now = Clock::now();
  const Clock::time_point recently = std::exchange(reviewed_at_, now);
  shelf().release_if([&](const Block& block) {
    return block.needed_at < recently &&
           (block.needed_by == program_ || block.needed_at + kRecentForOthers < now);
  });
}

void release_blocks_of(const void* program) {
  shelf().release_if([&](const Block& block) { return block.needed_by == program; });
}

int64_t idle_bytes() { return shelf().bytes(); }

}  // namespace afterglow::runtime
