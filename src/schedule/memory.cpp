#include "schedule/memory.h"

#include <algorithm>
#include <map>

#include "base/buffer.h"

namespace afterglow::schedule {
namespace {

struct Block {
  size_t number;
  Expr bytes;
  size_t first_step;
  size_t last_step;
  int64_t offset = 0;
};

/// Ranges of addresses, from start to end. Those that touch are merged.
using Ranges = std::map<int64_t, int64_t>;

void add_range(Ranges& ranges, int64_t start, int64_t end) {
  auto next = ranges.upper_bound(start);
  if (next != ranges.begin() && std::prev(next)->second >= start) start = (--next)->first;
  for (; next != ranges.end() && next->first <= end; next = ranges.erase(next))
    end = std::max(end, next->second);
  ranges.emplace(start, end);
}

/// Which addresses are taken when. It is a segment tree over the steps, so that neither a long life
/// nor many blocks alive at once make it slow. Node i has the children 2i and 2i + 1, and the
/// leaves are the second half.
class Occupancy {
 public:
  explicit Occupancy(size_t steps) : steps_(steps), throughout_(2 * steps), begun_(2 * steps) {}

  void add(const Block& block) {
    const int64_t end = block.offset + block.bytes.value();
    for (const size_t node : covering(block)) add_range(throughout_[node], block.offset, end);
    for (size_t node = steps_ + block.first_step; node > 0; node /= 2)
      add_range(begun_[node], block.offset, end);
  }

  /// By the blocks that are alive when this one begins, and by those that begin in its life.
  Ranges taken_during(const Block& block) const {
    Ranges taken;
    const auto include = [&](const Ranges& ranges) {
      for (const auto& [start, end] : ranges) add_range(taken, start, end);
    };
    for (size_t node = steps_ + block.first_step; node > 0; node /= 2) include(throughout_[node]);
    for (const size_t node : covering(block)) include(begun_[node]);
    return taken;
  }

 private:
  /// The few nodes that together are exactly the block's life.
  std::vector<size_t> covering(const Block& block) const {
    std::vector<size_t> nodes;
    for (size_t begin = steps_ + block.first_step, end = steps_ + block.last_step + 1; begin < end;
         begin /= 2, end /= 2) {
      if (begin % 2 == 1) nodes.push_back(begin++);
      if (end % 2 == 1) nodes.push_back(--end);
    }
    return nodes;
  }

  size_t steps_;
  std::vector<Ranges> throughout_;  // of the blocks that have the node in their covering
  std::vector<Ranges> begun_;       // of those that begin in one of its steps
};

/// Largest first, each in the lowest gap among the blocks that are alive with it.
void place_fixed(std::span<Block> blocks, size_t steps, MemoryPlan& plan) {
  std::ranges::stable_sort(blocks, std::greater(), [](const Block& b) { return b.bytes.value(); });
  Occupancy occupancy(steps);
  for (Block& block : blocks) {
    for (const auto& [start, end] : occupancy.taken_during(block)) {
      if (block.offset + block.bytes.value() <= start) break;
      block.offset = end;
    }
    occupancy.add(block);
    plan.offsets[block.number] = block.offset;
    plan.arena_bytes = max(plan.arena_bytes, block.offset + block.bytes);
  }
}

/// Gaps cannot be compared by symbolic size, so these take over only the whole place of a dead one.
void place_symbolic(std::span<const Block> blocks, MemoryPlan& plan) {
  struct Slot {
    Expr offset;
    Expr bytes;
    size_t last_step;
  };
  std::vector<Slot> slots;
  for (const Block& block : blocks) {
    auto slot = std::ranges::find_if(slots, [&](const Slot& s) {
      return s.last_step < block.first_step && always_le(block.bytes, s.bytes);
    });
    if (slot == slots.end()) {
      slot = slots.insert(slot, {plan.arena_bytes, block.bytes, 0});
      plan.arena_bytes += block.bytes;
    }
    slot->last_step = block.last_step;
    plan.offsets[block.number] = slot->offset;
  }
}

}  // namespace

MemoryPlan plan_memory(std::span<const Lifetime> buffers) {
  std::vector<Block> blocks;
  size_t steps = 0;
  for (const auto& [bytes, first_step, last_step] : buffers) {
    blocks.push_back({blocks.size(), round_up(bytes, kAlignment), first_step, last_step});
    steps = std::max(steps, last_step + 1);
  }
  const auto symbolic =
      std::ranges::stable_partition(blocks, [](const Block& b) { return b.bytes.is_constant(); });
  MemoryPlan plan{.offsets = std::vector<Expr>(buffers.size())};
  place_fixed({blocks.begin(), symbolic.begin()}, steps, plan);
  place_symbolic(symbolic, plan);
  return plan;
}

}  // namespace afterglow::schedule
