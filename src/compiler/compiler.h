// From a graph to something that runs.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/cost.h"
#include "compiler/weight_pool.h"
#include "graph/compact.h"
#include "lower/boundary.h"
#include "quantize/layer_precision.h"
#include "runtime/executable.h"
#include "runtime/program.h"

namespace afterglow::compiler {

enum class Backend : uint8_t {
  Cpu,          // generated code
  Interpreter,  // evaluated plainly; in float32, as it was imported
};

struct Options {
  Backend backend = Backend::Cpu;
  /// Empty means the fastest that this CPU runs.
  std::string target;
  lower::MemoryOrders orders;
  quantize::PrecisionOptions precision;
  /// What probes have measured on this graph. May be null.
  std::shared_ptr<quantize::Calibration> calibration;
  /// If set, the result stays in float32, and each of its calls adds to `calibration`.
  std::optional<quantize::Probe> probe;
  /// Whether to fill `Compiled::portable`.
  bool keeps_graph = false;
  /// Shared by the graphs of one model. May be null.
  std::shared_ptr<WeightPool> weights;
  /// Whether 3x3 convolutions may use Winograd's method.
  bool winograd = true;
  /// Whether to time other plans for each kernel, and take the quickest.
  bool tunes = false;
  /// Where machine code is kept between processes. Empty means nowhere.
  std::filesystem::path cache_folder;
  int64_t cache_bytes = int64_t{256} << 20;
  /// Generates the code, and does the work on constants. Kernels are planned for its size.
  runtime::Team team;
  /// Receives the IR's text after each stage.
  std::function<void(std::string_view stage, std::string_view text)> dump;
  /// Sees the graph that the back end runs.
  std::function<void(const graph::Graph&)> inspect_final;

  /// Reads the AFTERGLOW_ variables that docs/usage.md lists.
  static Options from_environment(Backend backend);
};

/// What the compiler did, for people.
struct Report {
  struct Kernel {
    std::string kind;
    TensorType result;
    std::string decisions;
    std::vector<graph::Origin> origins;  // in order, without repeats
    std::vector<size_t> sources;         // the kernels whose results it reads
    std::string layer;                   // that of the node which decides its loops
    Cost cost;
    Expr runs = 1;  // in a call, once that is over
  };

  std::string target;
  std::vector<Kernel> kernels;          // one for each launch
  std::vector<quantize::Layer> layers;  // if the precision was lowered
  size_t distinct_kernels = 0;
  int64_t code_bytes = 0;
  int64_t constant_bytes = 0;
  int64_t shared_bytes = 0;  // of those, what the pool had already
  Expr arena_bytes;
};

struct Compiled {
  /// Takes the graph's inputs, and then the outputs of `preparation` if there is one.
  std::shared_ptr<const runtime::Executable> executable;
  Report report;
  /// The work that depends only on the graph's weights. Null if there is none.
  std::shared_ptr<const runtime::Executable> preparation;
  /// Which of the graph's inputs it takes.
  std::vector<size_t> prepared_from;
  /// A graph that computes the same on any target, and shares the executable's weights. Null unless
  /// it was asked for, and if the work on constants fails.
  std::shared_ptr<const graph::CompactGraph> portable;
};

/// The result has its own copy of the constants, so the graph's may be borrowed.
Compiled compile(graph::Graph graph, Options options);

/// A program for the system's linker. It has no `kernels` of its own.
struct Relocatable {
  runtime::Program program;
  /// An ELF object for each kernel, which is called `prefix` and its number.
  std::vector<std::string> objects;
};

/// `options.target` need not run on this CPU.
Relocatable compile_ahead(graph::Graph graph, const Options& options, std::string_view prefix);

/// Runs a preparation. Its outputs lie in one block, in order, which prefetching counts on. Equal
/// blocks are shared, so that a model which is compiled for many shapes has its weights once.
std::vector<Array> prepare(const runtime::Executable& preparation,
                           std::span<const TensorView> weights, runtime::Team team);

using Readings = std::function<void(std::span<const Array>)>;

/// Gives the outputs from `first_reading` on to `record`, one call at a time, and the caller the
/// others.
std::shared_ptr<const runtime::Executable> with_readings(
    std::shared_ptr<const runtime::Executable> probed, size_t first_reading, Readings record);

}  // namespace afterglow::compiler
