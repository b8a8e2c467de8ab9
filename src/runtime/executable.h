// The interface of a back end's result.
#pragma once

#include <functional>
#include <span>

#include "runtime/signature.h"
#include "runtime/threads.h"

namespace afterglow::runtime {

class Journal;

struct CallFrame {
  /// With any strides. Those that the signature says so of are written to.
  std::span<const TensorView> inputs;
  /// Room for each output, in its order, that overlaps nothing else. Null for one that is not
  /// wanted, and for one whose shape comes from the data.
  std::span<std::byte* const> outputs;
  /// Gives room for such an output, or null. The calling thread asks, at the end.
  std::function<std::byte*(size_t output, const Ints& shape)> allocate;
  Team team;
  /// If not empty, each launch's duration is added to it.
  std::span<double> launch_seconds;
  /// If set, one thread runs the team's shares in turn, and this gains each launch's tasks' times.
  std::vector<std::vector<double>>* task_seconds = nullptr;
  /// If set, it logs the writes, and the caller commits them.
  Journal* journal = nullptr;
  /// If not, a call that throws may have written to its inputs, which saves it a log.
  bool keeps_inputs = true;
};

/// Immutable, so any number of threads may run it at once.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  virtual const Signature& signature() const = 0;
  /// `sizes` are what the signature has bound for the inputs, and gain those that come from the
  /// data. A call that throws leaves the inputs as they were, unless it was interrupted: then only
  /// the state.
  virtual void run(const CallFrame& call, Sizes& sizes) const = 0;
};

}  // namespace afterglow::runtime
