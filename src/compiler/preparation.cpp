#include <cstring>
#include <map>
#include <mutex>

#include "base/buffer.h"
#include "compiler/backends.h"
#include "platform/fork.h"

namespace afterglow::compiler {
namespace {

/// A block with the same bytes that is already in use, or else `block`.
Buffer shared(Buffer block, int64_t bytes) {
  constexpr int64_t kLeastWorthSharing = int64_t{1} << 16;
  if (bytes < kLeastWorthSharing) return block;
  static std::multimap<int64_t, std::weak_ptr<std::byte>> blocks;
  std::vector<std::weak_ptr<std::byte>> candidates;
  std::unique_lock lock(platform::process_mutex());
  std::erase_if(blocks, [](const auto& entry) { return entry.second.expired(); });
  for (auto [entry, end] = blocks.equal_range(bytes); entry != end; ++entry)
    candidates.push_back(entry->second);
  lock.unlock();
  for (const std::weak_ptr<std::byte>& candidate : candidates) {
    Buffer other = candidate.lock();
    if (other && std::memcmp(other.get(), block.get(), bytes) == 0) return other;
  }
  lock.lock();
  blocks.emplace(bytes, block);
  return block;
}

}  // namespace

std::vector<Array> fill_block(const std::vector<runtime::Parameter>& tensors,
                              const std::function<void(std::span<std::byte* const>)>& fill) {
  std::vector<TensorType> types;
  for (const runtime::Parameter& tensor : tensors) types.push_back(tensor.type);
  Ints offsets{0};
  for (const TensorType& type : types)
    offsets.push_back(offsets.back() + aligned(byte_size(type).value()));
  Buffer block = allocate(offsets.back());
  std::vector<std::byte*> places;
  for (size_t i = 0; i < types.size(); ++i) {
    places.push_back(block.get() + offsets[i]);
  }
  fill(places);
  // Only now, as touching a huge page makes all of it resident.
  for (size_t i = 0; i < types.size(); ++i) {
    std::fill(places[i] + byte_size(types[i]).value(), block.get() + offsets[i + 1], std::byte{});
  }
  block = shared(std::move(block), offsets.back());

  std::vector<Array> outputs;
  for (size_t i = 0; i < types.size(); ++i) {
    const Ints shape = to_ints(types[i].shape);
    outputs.emplace_back(
        TensorView{types[i].dtype, block.get() + offsets[i], shape, contiguous_strides(shape)},
        block);
  }
  return outputs;
}

std::vector<Array> prepare(const runtime::Executable& preparation,
                           std::span<const TensorView> weights, runtime::Team team) {
  return fill_block(preparation.signature().outputs, [&](std::span<std::byte* const> places) {
    Sizes sizes = preparation.signature().bind(weights);
    preparation.run({.inputs = weights, .outputs = places, .team = team}, sizes);
  });
}

}  // namespace afterglow::compiler
