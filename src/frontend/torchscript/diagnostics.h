// What the debugging switches ask for around one compiled graph: dumps, traces and comparisons.
#pragma once

#include <chrono>
#include <functional>
#include <mutex>

#include "compiler/compiler.h"
#include "frontend/torchscript/settings.h"
#include "frontend/torchscript/tensors.h"

namespace afterglow::torchscript {

class Diagnostics {
 public:
  /// The same computation in PyTorch.
  using Reference = std::function<Tensors(const Tensors& inputs)>;
  using Execute = std::function<Tensors(std::span<double> kernel_seconds)>;

  explicit Diagnostics(Settings settings);

  /// Dumps the imported graph, perhaps after making its weights random.
  void before_compiling(graph::Graph& graph, compiler::Options& options) const;

  Tensors run(const Tensors& inputs, const Execute& execute, const Reference& reference,
              const compiler::Report& report);

 private:
  using Clock = std::chrono::steady_clock;

  struct Event {
    std::string name;
    double start;  // in seconds
    double duration;
  };

  Tensors compare(const Tensors& inputs, const Tensors& results, double seconds,
                  const Reference& reference) const;
  void trace(const Event& run, std::span<const double> kernel_seconds,
             const compiler::Report& report);

  Settings settings_;
  std::string id_;  // tells this graph's files from others'
  Clock::time_point birth_ = Clock::now();
  std::mutex mutex_;
  int64_t runs_ = 0;
  std::vector<Event> events_;
};

}  // namespace afterglow::torchscript
