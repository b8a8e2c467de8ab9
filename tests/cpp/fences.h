// Sanitizers cannot see into generated code, so its buffers lie against unreadable pages.
#pragma once

#include <string>
#include <vector>

#include "compiler/backends.h"
#include "platform/executable_memory.h"

namespace afterglow::test {

enum class Fence : uint8_t { Before, After };

/// A row-major array that is full of 0xFF, which is NaN, so that unwritten elements show.
Array fenced(DType dtype, const Ints& shape, Fence fence = Fence::After);

std::vector<Array> written_of(const runtime::Signature& signature,
                              const std::vector<Array>& inputs);

/// A compiled graph whose inputs, outputs, constants and scratch each have a fence. So does each
/// value in the arena, which would otherwise hide an overrun among its neighbours.
class FencedProgram {
 public:
  FencedProgram(graph::Graph graph, const compiler::Options& options);
  /// Planned for a machine that need not be this one.
  FencedProgram(graph::Graph graph, const compiler::Options& options, const Target& target,
                const schedule::Planner& planner);

  const runtime::Signature& signature() const { return assembled_.program.signature; }
  const compiler::Report& report() const { return assembled_.report; }
  /// Throws what a call would, and Error after `most_steps` instructions.
  std::vector<Array> run(const std::vector<Array>& inputs, Fence fence,
                         int64_t most_steps = INT64_MAX) const;
  /// The graph after all passes.
  const graph::Graph& graph() const { return graph_; }

 private:
  graph::Graph graph_;
  compiler::Assembled assembled_;
  platform::LoadedCode code_;
};

}  // namespace afterglow::test
