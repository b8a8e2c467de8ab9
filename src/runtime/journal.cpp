#include "runtime/journal.h"

#include <algorithm>
#include <cstring>
#include <ranges>

namespace afterglow::runtime {

void Journal::Entry::for_each_piece(const auto& visit) const {
  std::byte* next = kept;
  for (std::byte* block : blocks) {
    for (const auto [offset, step, length] : stretches) {
      const bool is_dense = step == element_bytes;
      const int64_t bytes = is_dense ? length * element_bytes : element_bytes;
      for (int64_t i = 0; i < (is_dense ? 1 : length); ++i, next += bytes)
        visit(block + offset + (i * step), next, bytes);
    }
  }
}

void Journal::expect(size_t backups, size_t in_loops) {
  const size_t most = backups + (in_loops > 0 ? kMostRepeats : 0);
  while (entries_.size() < most) entries_.push_back({CallMemory(this)});
  repeats_ = 0;
  repeated_bytes_ = 0;
  kept_whole_.clear();
}

void Journal::record(const Backup& backup, const Sizes& sizes,
                     std::span<std::byte* const> addresses) {
  if (backup.whole) {
    if (std::ranges::count(kept_whole_, addresses[backup.buffer]) > 0) return;
    const int64_t element = size_of(backup.dtype);
    const int64_t whole = sizes(*backup.whole);
    int64_t bytes = sizes(backup.positions) * element;
    for (const Expr& size : backup.shape) bytes *= sizes(size);
    if (repeats_ == kMostRepeats || repeated_bytes_ + bytes > whole * element) {
      add_entry({backup.buffer, backup.dtype, 0, {whole}, {1}}, sizes, addresses);
      if (whole > 0) kept_whole_.push_back(addresses[backup.buffer]);
      return;
    }
    ++repeats_;
    repeated_bytes_ += bytes;
  }
  add_entry(backup, sizes, addresses);
}

void Journal::add_entry(const Backup& backup, const Sizes& sizes,
                        std::span<std::byte* const> addresses) {
  const Ints shape = sizes(backup.shape);
  const Ints strides = sizes(backup.strides);
  const int64_t element = size_of(backup.dtype);
  const int64_t positions = sizes(backup.positions);
  TensorView block{backup.dtype, addresses[backup.buffer], shape, strides};
  const auto is_empty = [&](const Backup::Shift& shift) { return sizes(shift.size) == 0; };
  if (positions == 0 || block.numel() == 0 || std::ranges::any_of(backup.shifts, is_empty)) return;

  Entry& entry = entries_.at(count_);
  entry.buffer = block.data;
  entry.element_bytes = element;
  block.data += sizes(backup.start) * element;
  entry.stretches.clear();
  for_each_run({&block, 1}, [&](std::span<const Run> runs, int64_t length) {
    entry.stretches.push_back({runs[0].data - block.data, runs[0].step, length});
  });
  entry.blocks.assign(positions, block.data);
  for (const Backup::Shift& shift : backup.shifts) {
    const auto* indices = reinterpret_cast<const int64_t*>(addresses[shift.buffer]);
    const int64_t size = sizes(shift.size);
    const int64_t stride = sizes(shift.stride) * element;
    for (int64_t i = 0; i < positions; ++i) {  // the kernel takes one that is out of range for 0
      if (0 <= indices[i] && indices[i] < size) entry.blocks[i] += indices[i] * stride;
    }
  }
  entry.kept = entry.memory.borrow(positions * block.numel() * element);
  entry.for_each_piece([](const std::byte* place, std::byte* kept, int64_t bytes) {
    std::memcpy(kept, place, bytes);
  });
  ++count_;
}

void Journal::undo() const {
  for (const Entry& entry : std::span(entries_).first(count_) | std::views::reverse)
    entry.for_each_piece([](std::byte* place, const std::byte* kept, int64_t bytes) {
      std::memcpy(place, kept, bytes);
    });
}

void Journal::undo_in(std::span<const std::byte> original, std::byte* copy) const {
  for (size_t i = count_; i-- > 0;) {
    if (entries_[i].buffer != original.data()) continue;
    entries_[i].for_each_piece([&](const std::byte* place, const std::byte* kept, int64_t bytes) {
      std::memcpy(copy + (place - original.data()), kept, bytes);
    });
  }
}

void Journal::release() {
  for (Entry& entry : entries_) {
    if (std::exchange(entry.kept, nullptr) == nullptr) break;  // they are used in order
    entry.memory.give_back();
  }
}

}  // namespace afterglow::runtime
