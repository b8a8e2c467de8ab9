// An undo log. Calls write to their inputs in place, and one that fails must leave them as they
// were.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "runtime/call_memory.h"
#include "runtime/program.h"

namespace afterglow::runtime {

class Journal {
 public:
  Journal() = default;
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal() { release_blocks_of(this); }

  /// Readies it for a call with so many Backups, and so many of them in loops. It must be empty.
  void expect(size_t backups, size_t in_loops);
  void record(const Backup& backup, const Sizes& sizes, std::span<std::byte* const> addresses);

  bool is_empty() const { return count_ == 0; }
  void undo() const;
  /// Gives `copy` the old contents of `original`. The call may be recording meanwhile, or have been
  /// left behind by a fork.
  void undo_in(std::span<const std::byte> original, std::byte* copy) const;

  /// Makes the call's writes final. It is quick, so that a lock may be held.
  void commit() { count_ = 0; }
  /// Then frees the entries' memory.
  void release();

 private:
  /// Equally spaced elements of a block.
  struct Stretch {
    int64_t offset;
    int64_t step;
    int64_t length;
  };

  struct Entry {
    /// Calls `visit(place, kept, bytes)` for each piece.
    void for_each_piece(const auto& visit) const;

    CallMemory memory;
    const std::byte* buffer = nullptr;
    int64_t element_bytes = 0;
    std::vector<std::byte*> blocks;
    std::vector<Stretch> stretches;
    std::byte* kept = nullptr;
  };

  /// Bounds the log, however long a loop runs.
  static constexpr size_t kMostRepeats = 1024;

  void add_entry(const Backup& backup, const Sizes& sizes, std::span<std::byte* const> addresses);

  std::vector<Entry> entries_;
  // Of the Backups in loops.
  size_t repeats_ = 0;
  int64_t repeated_bytes_ = 0;
  std::vector<const std::byte*> kept_whole_;
  std::atomic<size_t> count_ = 0;  // of those that are whole
};

}  // namespace afterglow::runtime
