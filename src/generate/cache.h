// The keys and values of tokens. Each token has a slot, and a sequence is a list of slots. So
// sequences share their common beginnings, and beams are reordered without moving a key.
#pragma once

#include <span>
#include <vector>

#include "base/array.h"

namespace afterglow::generate {

/// Tokens whose keys and values are in a cache.
struct Sequence {
  Ints tokens;
  Ints slots;
};

class Cache {
 public:
  /// Each tensor is [head, slot, feature], and starts without slots.
  explicit Cache(std::vector<Array> tensors) : tensors_(std::move(tensors)) {}

  const std::vector<Array>& tensors() const { return tensors_; }

  /// The first of so many neighbouring slots. The tensors may move.
  int64_t take(int64_t count);
  /// One slot. Those for one `lane` mostly follow each other, so that they are read in runs.
  int64_t take_for(size_t lane);
  /// Frees the slots beyond all of this sequence's.
  void keep_only(const Sequence& sequence);
  /// Gives memory back if few of the slots are taken.
  void shrink();

 private:
  void resize(int64_t capacity);

  std::vector<Array> tensors_;
  int64_t capacity_ = 0;
  int64_t used_ = 0;
  std::vector<std::pair<int64_t, int64_t>> runs_;  // of each lane: its next slot, and their end
};

}  // namespace afterglow::generate
