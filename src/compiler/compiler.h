// From a graph to something that runs.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "runtime/executable.h"

namespace afterglow::compiler {

enum class Backend : uint8_t {
  Cpu,          // generated code
  Interpreter,  // the graph as it was imported, evaluated plainly
};

/// Rounding of float32 values to float16 between operators.
struct HalfRounding {
  bool enabled = false;
  bool saturates = false;
  bool spares_biases = false;
};

struct Options {
  Backend backend = Backend::Cpu;
  /// Empty means the fastest that this CPU runs.
  std::string target;
  HalfRounding half_rounding;
  /// Receives the IR's text after each stage.
  std::function<void(std::string_view stage, std::string_view text)> dump;
  /// Sees the graph that the back end runs.
  std::function<void(const graph::Graph&)> inspect_final;

  /// Takes the target from AFTERGLOW_TARGET, and dumps into the folder AFTERGLOW_DUMP.
  static Options from_environment(Backend backend);
};

/// What the compiler did, for people.
struct Report {
  struct Kernel {
    std::string kind;
    TensorType result;
    std::string decisions;
    std::vector<graph::Origin> origins;  // in order, without repeats
  };

  std::string target;
  std::vector<Kernel> kernels;  // one for each step
  size_t distinct_kernels = 0;
  int64_t code_bytes = 0;
  int64_t constant_bytes = 0;
  Expr arena_bytes;
};

struct Compiled {
  std::shared_ptr<const runtime::Executable> executable;
  Report report;
};

/// The result has its own copy of the constants, so the graph's may be borrowed.
Compiled compile(graph::Graph graph, const Options& options);

}  // namespace afterglow::compiler
