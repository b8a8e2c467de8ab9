// A stored model, compiled for this CPU.
#pragma once

#include <mutex>

#include "compiler/compiler.h"
#include "storage/model.h"

namespace afterglow::serving {

/// Takes the model's arguments and gives its results. Calls may overlap, but those of a model with
/// state take turns.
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
  storage::Model model_;
  compiler::Compiled compiled_;
  runtime::Signature signature_;
  mutable std::mutex state_mutex_;
};

/// Throws UnsupportedError unless every size of the graph can be read off its inputs.
void require_self_contained(const graph::Graph& graph);

}  // namespace afterglow::serving
