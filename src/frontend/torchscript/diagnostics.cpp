#include "frontend/torchscript/diagnostics.h"

#include <nlohmann/json.hpp>

#include <fstream>
#include <random>

#include "frontend/torchscript/onnx.h"
#include "graph/text.h"

namespace afterglow::torchscript {
namespace {

void write_file(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  require(static_cast<bool>(file << contents << std::flush), "cannot write {}", path);
}

/// Each weight keeps its range, so that a variance stays positive. Integers may be indices, and
/// stay.
void randomize_weights(graph::Graph& graph) {
  std::mt19937_64 engine{std::random_device()()};
  graph.wrap([&](graph::Value node) {
    const bool holds_weights = is_float(node.dtype()) || node.dtype() == DType::I8;
    if (!node.is(graph::Op::Constant) || !holds_weights || node->data.numel() <= 1) return node;
    std::vector<double> values = node->data.values<double>();
    const auto [low, high] = std::ranges::minmax(values);
    std::uniform_real_distribution<double> draw(low, low == high ? low + 1 : high);
    for (double& value : values) value = draw(engine);
    return graph.add_constant(Array::from(node.dtype(), node->data.shape(), values));
  });
  graph.erase_unused();
}

double seconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace

Diagnostics::Diagnostics(Settings settings)
    : settings_(std::move(settings)), id_(fmt::format("{:04x}", std::random_device()() & 0xFFFFU)) {
  if (settings_.onnx_prefix.empty()) settings_.onnx_prefix = "pt_function_" + id_;
}

void Diagnostics::before_compiling(graph::Graph& graph, compiler::Options& options) const {
  if (settings_.randomize_constants) randomize_weights(graph);
  if (settings_.dump_imported_graph)
    write_file(fmt::format("glow-graph-{}.dot", id_), to_dot(graph));
  if (settings_.dump_final_graph) {
    options.inspect_final = [this](const graph::Graph& last) {
      write_file(fmt::format("glow-final-graph-{}.dot", id_), to_dot(last));
    };
  }
  if (!settings_.write_to_onnx) return;
  require(settings_.randomize_constants || settings_.write_without_randomize,
          "writing ONNX would reveal the weights: call enable_randomize_constants() or "
          "enable_write_without_randomize()");
  if (settings_.onnx_zip_mode) {
    write_zipped_model(settings_.onnx_prefix + ".onnx.zip", onnx_model_text(graph));
  } else {
    write_file(settings_.onnx_prefix + ".onnxtxt", onnx_model_text(graph));
  }
}

Tensors Diagnostics::run(const Tensors& inputs, const Execute& execute, const Reference& reference,
                         const compiler::Report& report) {
  const bool compares = settings_.compare_with_pytorch && reference;
  if (!compares && !settings_.tracing && !settings_.write_to_onnx) return execute({});

  const std::scoped_lock lock(mutex_);
  Tensors copies;  // the run may write to its inputs
  if (compares || settings_.write_to_onnx) {
    for (const at::Tensor& input : inputs) copies.push_back(input.clone());
  }
  const int64_t number = runs_++;
  const auto save = [&](std::string_view what, const Tensors& tensors) {
    if (!settings_.write_to_onnx) return;
    write_file(fmt::format("{}_{}_{}.onnx", settings_.onnx_prefix, what, number),
               onnx_tensors(tensors));
  };
  save("input", copies);

  std::vector<double> kernel_seconds(settings_.kernel_tracing ? report.kernels.size() : 0);
  const Clock::time_point start = Clock::now();
  Tensors results = execute(kernel_seconds);
  const Event event{"run", seconds(start - birth_), seconds(Clock::now() - start)};

  if (settings_.tracing) trace(event, kernel_seconds, report);
  save("glow_output", results);
  if (compares) save("pytorch_output", compare(copies, results, event.duration, reference));
  return results;
}

Tensors Diagnostics::compare(const Tensors& inputs, const Tensors& results, double our_seconds,
                             const Reference& reference) const try {
  const Clock::time_point start = Clock::now();
  Tensors expected = reference(inputs);
  fmt::print(stderr, "torch_glow graph {}: Glow took {:.3f} ms, JIT {:.3f} ms\n", id_,
             our_seconds * 1e3, seconds(Clock::now() - start) * 1e3);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].is_floating_point() || results[i].numel() == 0) continue;
    fmt::print(stderr, "  output {}: largest error {:.3g}\n", i,
               results[i].sub(expected.at(i)).abs().max().item<double>());
  }
  return expected;
} catch (const std::exception& error) {
  fmt::print(stderr, "torch_glow graph {}: the comparison failed: {}\n", id_, error.what());
  return {};
}

void Diagnostics::trace(const Event& run, std::span<const double> kernel_seconds,
                        const compiler::Report& report) {
  events_.push_back(run);
  double start = run.start;
  for (size_t i = 0; i < kernel_seconds.size(); start += kernel_seconds[i++]) {
    if (kernel_seconds[i] > 0)
      events_.push_back({report.kernels[i].kind, start, kernel_seconds[i]});
  }
  const int64_t period = std::max<int64_t>(settings_.traces_per_dump, 1);
  if (runs_ % period != 0) return;
  nlohmann::json list = nlohmann::json::array();
  for (const Event& e : std::exchange(events_, {})) {
    list.push_back({{"name", e.name},
                    {"ph", "X"},
                    {"pid", 0},
                    {"tid", 0},
                    {"ts", e.start * 1e6},
                    {"dur", e.duration * 1e6}});
  }
  write_file(fmt::format("glow-trace-{}-{}.json", id_, (runs_ / period) - 1), list.dump());
}

}  // namespace afterglow::torchscript
