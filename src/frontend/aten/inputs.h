// Follows what a program does to its inputs. The caller may pass tensors that share memory, so
// where the program turns from one that it has written to another, the graph says so with Publish
// and Reread.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "frontend/aten/tensor.h"

namespace afterglow::aten {

class Inputs {
 public:
  Tensor add(graph::Value input);
  void mark_last_as_state() { writes_.state.push_back(std::ssize(entries_) - 1); }
  std::optional<size_t> position_of(const Tensor& tensor) const;

  /// Before an operator takes this tensor, if inputs may overlap.
  void prepare(const Tensor& tensor);
  /// After it has.
  void note_writes(const Tensor& tensor);

  /// Makes the new values of those that were written the graph's first outputs.
  void finish(graph::Graph& graph, bool may_overlap);

 private:
  struct Entry {
    graph::Value input;
    Tensor tensor;
    graph::Value value;        // when last looked at
    int64_t publications = 0;  // that this has seen
  };

  void publish_all_but(int64_t spared);

  std::vector<Entry> entries_;
  std::unordered_map<const void*, int64_t> by_memory_;
  Ints unpublished_;
  int64_t publications_ = 0;
  graph::Writes writes_;
};

}  // namespace afterglow::aten
