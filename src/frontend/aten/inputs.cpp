#include "frontend/aten/inputs.h"

#include <algorithm>

#include "base/error.h"

namespace afterglow::aten {

using graph::Op;

Tensor Inputs::add(graph::Value input) {
  const Tensor tensor(input);
  by_memory_.emplace(tensor.memory(), std::ssize(entries_));
  entries_.push_back({input, tensor, input});
  return tensor;
}

std::optional<size_t> Inputs::position_of(const Tensor& tensor) const {
  const auto found = by_memory_.find(tensor.memory());
  if (found == by_memory_.end() || !entries_[found->second].tensor.is(tensor)) return std::nullopt;
  return found->second;
}

void Inputs::publish_all_but(int64_t spared) {
  std::erase_if(unpublished_, [&](int64_t position) {
    if (position == spared) return false;
    Entry& entry = entries_[position];
    entry.input.graph().add(Op::Publish, {entry.value}, {.axes = {position}});
    entry.publications = ++publications_;
    return true;
  });
}

void Inputs::prepare(const Tensor& tensor) {
  const auto found = by_memory_.find(tensor.memory());
  if (found == by_memory_.end()) return;
  Entry& entry = entries_[found->second];
  if (entry.input->known == graph::Known::WithWeights)
    return;  // whose writes PyTorch's counters show
  publish_all_but(found->second);
  if (std::exchange(entry.publications, publications_) == publications_) return;
  entry.value = entry.input.graph().add(Op::Reread, {entry.value}, {.axes = {found->second}});
  entry.tensor.refresh(entry.value);
}

void Inputs::note_writes(const Tensor& tensor) {
  const auto found = by_memory_.find(tensor.memory());
  if (found == by_memory_.end()) return;
  Entry& entry = entries_[found->second];
  if (!entry.tensor.is_base() || entry.tensor.value() == entry.value) return;
  entry.value = entry.tensor.value();
  for (Ints* list : {&unpublished_, &writes_.inputs}) {
    std::erase(*list, found->second);
    list->push_back(found->second);
  }
}

void Inputs::finish(graph::Graph& graph, bool may_overlap) {
  for (const Entry& entry : entries_) {
    require<UnsupportedError>(entry.tensor.is_base(), "argument '{}' is reshaped in place",
                              entry.input->name);
    note_writes(entry.tensor);  // which refuses one that may have been written through a reshape
  }
  if (publications_ > 0) publish_all_but(-1);
  for (const int64_t position : writes_.inputs) {
    graph::Value written = entries_[position].value;
    while (written.is(Op::Reread)) written = written.operand(0);
    graph.add_output(written);
  }
  writes_.may_overlap = may_overlap && !writes_.inputs.empty();
  graph.set_writes(writes_);
}

}  // namespace afterglow::aten
