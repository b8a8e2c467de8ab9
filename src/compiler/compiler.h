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
#include "runtime/compiled.h"
#include "runtime/overlap.h"
#include "runtime/program.h"

namespace afterglow::compiler {

using runtime::Compiled;
using runtime::Report;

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

/// The result has its own copy of the constants, so the graph's may be borrowed.
Compiled compile(graph::Graph graph, Options options);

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
