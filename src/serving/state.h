// What a model keeps from call to call. It is apart from the model, which can so serve many
// sequences.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "base/stored.h"
#include "platform/fork.h"
#include "runtime/journal.h"

namespace afterglow::serving {

/// A lock for calls, which may be long: a wait for it can be interrupted, and a forked child finds
/// it free.
class Turns {
 public:
  /// Throws Error if this thread has the turn, as it does in a signal handler.
  void lock();
  bool try_lock();
  void unlock();
  bool is_ours() { return shared_.get().holder == std::this_thread::get_id(); }

 private:
  struct Shared {
    std::timed_mutex mutex;
    std::atomic<std::thread::id> holder;
  };

  platform::PerProcess<Shared> shared_;
};

/// The tensor, or one 0 if that is all it holds, as a cache does at first.
Array compacted(const Array& tensor);

/// The values that a model's states start with.
class InitialState {
 public:
  explicit InitialState(const std::vector<Slot>& slots);

  const std::vector<std::string>& names() const { return names_; }
  std::vector<Array> make() const;

 private:
  std::vector<std::string> names_;
  std::vector<Array> values_;  // zeros take no memory
  std::vector<Ints> orders_;
};

class State {
 public:
  explicit State(std::shared_ptr<const InitialState> initial);
  /// As the last finished call left it.
  State(const State& other);
  State& operator=(const State&) = delete;
  ~State() = default;

  const std::shared_ptr<const InitialState>& initial() const { return initial_; }
  /// Copies, as the last finished call left them.
  std::vector<Slot> snapshot() const;
  void reset();

  Turns& turns() const { return turns_; }

  // For whoever has the turn.

  /// First undoes a call that a fork has left unfinished.
  std::span<const Array> tensors();
  runtime::Journal& journal() { return journal_; }
  /// Ends a call, at one stroke as far as a fork can see.
  void commit(const Ints& slots, std::vector<Array> replacements);

 private:
  std::shared_ptr<const InitialState> initial_;
  std::vector<Array> tensors_;
  runtime::Journal journal_;
  mutable Turns turns_;
};

}  // namespace afterglow::serving
