#include "schedule/memory.h"

#include <algorithm>
#include <map>

#include "base/buffer.h"

namespace afterglow::schedule {
namespace {

struct Block {
  graph::Value value;
  Expr bytes;
  size_t first_step;
  size_t last_step;
  int64_t offset = 0;
};

std::vector<Block> lifetimes(std::span<const Step> steps) {
  std::vector<Block> blocks;
  std::unordered_map<graph::Value, size_t> position;
  for (size_t now = 0; now < steps.size(); ++now) {
    for (const graph::Value read : steps[now].reads) {
      if (const auto found = position.find(read); found != position.end()) {
        blocks[found->second].last_step = now;
      }
    }
    if (steps[now].output) continue;
    const graph::Value result = steps[now].result;
    position.emplace(result, blocks.size());
    blocks.push_back({result, round_up(byte_size(result.type()), kAlignment), now, now});
  }
  return blocks;
}

/// Largest first, each in the lowest gap among the blocks that are alive with it.
void place_fixed(std::span<Block> blocks, size_t steps, MemoryPlan& plan) {
  std::ranges::stable_sort(blocks, std::greater(), [](const Block& b) { return b.bytes.value(); });
  std::vector<std::vector<const Block*>> alive(steps);
  for (Block& block : blocks) {
    std::map<int64_t, int64_t> taken;  // start to end
    for (size_t step = block.first_step; step <= block.last_step; ++step) {
      for (const Block* other : alive[step]) {
        int64_t& end = taken[other->offset];
        end = std::max(end, other->offset + other->bytes.value());
      }
      alive[step].push_back(&block);
    }
    for (const auto& [start, end] : taken) {
      if (block.offset + block.bytes.value() <= start) break;
      block.offset = std::max(block.offset, end);
    }
    plan.offsets.emplace(block.value, block.offset);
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
    plan.offsets.emplace(block.value, slot->offset);
  }
}

}  // namespace

MemoryPlan plan_memory(std::span<const Step> steps) {
  std::vector<Block> blocks = lifetimes(steps);
  const auto symbolic =
      std::ranges::stable_partition(blocks, [](const Block& b) { return b.bytes.is_constant(); });
  MemoryPlan plan;
  place_fixed({blocks.begin(), symbolic.begin()}, steps.size(), plan);
  place_symbolic(symbolic, plan);
  return plan;
}

}  // namespace afterglow::schedule
