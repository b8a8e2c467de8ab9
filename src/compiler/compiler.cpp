#include "compiler/compiler.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "compiler/backends.h"
#include "graph/verify.h"
#include "passes/passes.h"

namespace afterglow::compiler {
namespace {

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we never set any
  return value == nullptr ? "" : value;
}

std::filesystem::path find_cache_folder() {
  const std::filesystem::path given = environment("AFTERGLOW_CACHE");
  if (!given.empty()) return given == "off" ? "" : given;
  // The XDG specification says to ignore a relative path.
  if (const std::string root = environment("XDG_CACHE_HOME"); root.starts_with('/')) {
    return root + "/afterglow/code";
  }
  const std::string home = environment("HOME");
  return home.starts_with('/') ? home + "/.cache/afterglow/code" : "";
}

void dump_into(const std::filesystem::path& folder, std::string_view stage, std::string_view text) {
  static std::atomic<int> files = 0;
  std::error_code ignored;  // the write reports it
  std::filesystem::create_directories(folder, ignored);
  std::ofstream file(folder / fmt::format("{}-{:04}-{}.txt", getpid(), files++, stage));
  require(static_cast<bool>(file << text << std::flush), "AFTERGLOW_DUMP: cannot write into {}",
          folder.string());
}

std::shared_ptr<const runtime::Executable> guarded(const Compiled& compiled,
                                                   runtime::Aliasing aliasing) {
  // Without a graph, its work on constants has failed, and so will the call.
  if (!compiled.portable) aliasing.reread.clear();
  if (aliasing.reread.empty()) return guard_overlaps(compiled.executable, std::move(aliasing));
  const auto graph = std::make_shared<const graph::Graph>(compiled.portable->expanded());
  return guard_overlaps(
      compiled.executable, std::move(aliasing),
      [graph](const runtime::Signature& signature, const runtime::CallFrame& call, Sizes& sizes) {
        interpret(*graph, signature, call, sizes, /*follows_overlap=*/true);
      });
}

}  // namespace

Options Options::from_environment(Backend backend) {
  const std::string tune = environment("AFTERGLOW_TUNE");
  require(tune.empty() || tune == "0" || tune == "1", "AFTERGLOW_TUNE must be 0 or 1, not '{}'",
          tune);
  Options options{.backend = backend,
                  .target = environment("AFTERGLOW_TARGET"),
                  .winograd = environment("AFTERGLOW_WINOGRAD") != "0",
                  .tunes = tune == "1",
                  .cache_folder = find_cache_folder(),
                  .team = {&runtime::own_threads(), runtime::default_thread_count()}};
  if (const std::string limit = environment("AFTERGLOW_CACHE_MB"); !limit.empty()) {
    uint32_t megabytes = 0;
    const auto [end, error] = std::from_chars(limit.data(), limit.data() + limit.size(), megabytes);
    require(error == std::errc() && *end == 0,
            "AFTERGLOW_CACHE_MB must be a whole number, not '{}'", limit);
    options.cache_bytes = int64_t{megabytes} << 20;
  }
  if (const std::string folder = environment("AFTERGLOW_DUMP"); !folder.empty()) {
    options.dump = std::bind_front(dump_into, folder);
  }
  return options;
}

runtime::Signature ordered_signature(const graph::Graph& graph, const Options& options) {
  runtime::Signature signature = schedule::signature_of(graph);
  for (size_t i = 0; i < options.orders.inputs.size(); ++i)
    signature.inputs.at(i).order = options.orders.inputs[i];
  for (size_t i = 0; i < options.orders.outputs.size(); ++i)
    signature.outputs.at(i).order = options.orders.outputs[i];
  return signature;
}

runtime::Aliasing aliasing_of(const graph::Graph& graph) {
  runtime::Aliasing aliasing{.written = graph.writes().inputs,
                             .may_overlap = graph.writes().may_overlap};
  for (const graph::Value node : graph.nodes()) {
    if (node.is(graph::Op::Reread)) aliasing.reread.push_back(node->attributes.axes[0]);
  }
  return aliasing;
}

Compiled compile(graph::Graph graph, Options options) {
  passes::eliminate_dead_code(graph);
  graph::verify(graph);
  const size_t results = graph.outputs().size() - graph.writes().inputs.size();
  const bool is_interpreted = options.backend == Backend::Interpreter;
  std::vector<LayerReport> layers;
  if (!is_interpreted || options.precision.precision != Precision::Float32)
    layers = optimize(graph, options);
  runtime::Aliasing aliasing = aliasing_of(graph);
  options.keeps_graph = options.keeps_graph || !aliasing.reread.empty();
  Compiled compiled =
      (is_interpreted ? compile_for_interpreter : compile_for_cpu)(std::move(graph), options);
  compiled.report.layers = std::move(layers);
  compiled.executable = guarded(compiled, std::move(aliasing));
  if (options.probe) {
    compiled.executable =
        with_readings(std::move(compiled.executable), results,
                      std::bind_front(&quantize::Calibration::record, options.calibration));
  }
  return compiled;
}

}  // namespace afterglow::compiler
