// A stored model, compiled for this CPU.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "compiler/compiler.h"
#include "platform/fork.h"
#include "storage/model.h"

namespace afterglow::serving {

/// Takes the model's arguments and gives its results. Calls may overlap, but those of a model with
/// state take turns. A call that throws changes nothing.
class Session final : public runtime::Executable {
 public:
  /// Reads nothing more from the model's file once it is made.
  Session(storage::Model model, compiler::Options options);

  const runtime::Signature& signature() const override { return signature_; }
  /// Writes to the arguments that the model does.
  void run(const runtime::Call& call) const override;

  bool writes_to(size_t argument) const;
  const compiler::Report& report() const { return compiled_.report; }
  /// The model with its state as it is now.
  storage::Model snapshot() const;

 private:
  struct Turns {
    std::timed_mutex mutex;
    std::atomic<std::thread::id> holder;
  };
  class Turn;

  storage::Model model_;  // without its state
  compiler::Compiled compiled_;
  runtime::Signature signature_;
  /// A call replaces its arrays under the process's mutex, and never writes into them. So neither a
  /// snapshot nor a fork has to wait for a call, and both see the state as some call left it.
  mutable std::vector<Array> state_;
  mutable platform::PerProcess<Turns> turns_;
};

/// Throws UnsupportedError unless every size of the graph can be read off its inputs.
void require_self_contained(const graph::Graph& graph);

}  // namespace afterglow::serving
