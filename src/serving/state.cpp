#include "serving/state.h"

#include <algorithm>

#include "base/interrupt.h"

namespace afterglow::serving {
namespace {

/// The axes from the outermost in memory.
Ints order_of(const Array& tensor) {
  Ints order = axis_range(0, std::ssize(tensor.shape()));
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t axis) { return tensor.view().strides[axis]; });
  return order;
}

Array copy_in_order(const Array& tensor, const Ints& order) {
  return tensor.transposed(order).clone().transposed(inverse_permutation(order));
}

}  // namespace

void Turns::lock() {
  constexpr std::chrono::milliseconds kPatience(50);
  require(
      !is_ours(),
      "a signal handler or a callback used a state or a cache in the middle of a call that has it");
  Shared& shared = shared_.get();
  // The thread sanitizer does not follow a wait by the steady clock.
  while (!shared.mutex.try_lock_until(std::chrono::system_clock::now() + kPatience))
    check_interrupt();
  shared.holder = std::this_thread::get_id();
}

bool Turns::try_lock() {
  if (is_ours() || !shared_.get().mutex.try_lock()) return false;
  shared_.get().holder = std::this_thread::get_id();
  return true;
}

void Turns::unlock() {
  if (!is_ours()) return;  // the process has forked since
  shared_.get().holder = std::thread::id();
  shared_.get().mutex.unlock();
}

Array compacted(const Array& tensor) {
  const auto is_zero = [](std::byte byte) { return byte == std::byte{}; };
  return std::ranges::all_of(tensor.view().extent(), is_zero) ? Array::scalar(tensor.dtype(), 0)
                                                              : tensor;
}

InitialState::InitialState(const std::vector<Slot>& slots) {
  for (const auto& [name, value] : slots) {
    names_.push_back(name);
    values_.push_back(compacted(value).clone().broadcast_to(value.shape()));
    orders_.push_back(order_of(value));
  }
}

std::vector<Array> InitialState::make() const {
  std::vector<Array> tensors;
  for (size_t i = 0; i < values_.size(); ++i)
    tensors.push_back(copy_in_order(values_[i], orders_[i]));
  return tensors;
}

State::State(std::shared_ptr<const InitialState> initial)
    : initial_(std::move(initial)), tensors_(initial_->make()) {}

State::State(const State& other) : initial_(other.initial_) {
  for (Slot& slot : other.snapshot()) tensors_.push_back(std::move(slot.value));
}

std::vector<Slot> State::snapshot() const {
  // A signal handler cannot wait for the call that it has interrupted, but the journal can undo
  // that.
  std::unique_lock turn(turns_, std::defer_lock);
  if (!turns_.is_ours()) turn.lock();
  std::vector<Slot> slots;
  for (const Array& tensor : tensors_) {
    const Array copy = copy_in_order(tensor, order_of(tensor));
    journal_.undo_in(tensor.view().extent(), copy.view().data);
    slots.push_back({initial_->names()[slots.size()], copy});
  }
  return slots;
}

void State::reset() {
  const std::scoped_lock turn(turns_);
  commit(axis_range(0, std::ssize(tensors_)), initial_->make());
}

std::span<const Array> State::tensors() {
  if (journal_.is_empty()) return tensors_;
  for (const Array& tensor : tensors_) journal_.undo_in(tensor.view().extent(), tensor.view().data);
  commit({}, {});
  return tensors_;
}

void State::commit(const Ints& slots, std::vector<Array> replacements) {
  {
    const std::scoped_lock lock(platform::process_mutex());
    for (size_t i = 0; i < slots.size(); ++i) std::swap(tensors_[slots[i]], replacements[i]);
    journal_.commit();
  }
  journal_.release();
}

}  // namespace afterglow::serving
