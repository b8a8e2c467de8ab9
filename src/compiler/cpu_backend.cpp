// Generates up to three programs from one graph: the work on constants, which runs now; the work on
// weights, which runs when they change; and the rest, which runs in each call.
#include <algorithm>

#include "codegen/codegen.h"
#include "compiler/backends.h"
#include "compiler/portable_graph.h"
#include "lower/hoisting.h"
#include "runtime/parallel.h"
#include "runtime/runner.h"
#include "runtime/streaming.h"

namespace afterglow::compiler {
namespace {

using graph::Known;
using graph::Value;

/// Replaces `wanted` by constants and returns their values, or nothing if a check fails. That is
/// then left for the call to report.
std::optional<std::vector<Array>> compute_constants(graph::Graph& graph,
                                                    const std::vector<Value>& wanted,
                                                    const Target& host, const Options& options) {
  if (wanted.empty()) return std::vector<Array>();
  const lower::Hoisted hoisted = lower::hoist(graph, wanted, Known::WhenCompiled);
  const runtime::Program program = generate_program(hoisted.graph, host, options, false).program;
  bool has_passed = true;
  std::vector<Array> values =
      fill_block(program.signature.outputs, [&](std::span<std::byte* const> places) {
        has_passed = runtime::run_streaming(
            program, [&](size_t input) { return contents(hoisted.sources[input]); }, places,
            options.team);
      });
  if (!has_passed) return std::nullopt;
  std::vector<Value> constants;
  for (const Array& value : values) constants.push_back(graph.add_constant(value));
  graph.replace_by_sources(wanted, constants);
  return values;
}

}  // namespace

Compiled compile_for_cpu(graph::Graph graph, const Options& options) {
  const Target& target = host_target(options.target);
  std::optional<PortableGraph> portable;
  if (options.keeps_graph) portable.emplace(graph);
  specialize(graph, target, options);
  const auto constants = compute_constants(
      graph, portable ? portable->plan(graph) : lower::hoistable(graph, Known::WhenCompiled),
      target, options);
  const bool owns_constants = constants.has_value();

  const std::vector<Value> hoistable = lower::hoistable(graph, Known::WithWeights);
  const lower::Hoisted hoisted = lower::hoist(graph, hoistable, Known::WithWeights);
  std::vector<Value> prepared;
  for (const Value result : hoistable) prepared.push_back(graph.add_weight("", result.type()));
  graph.replace_by_sources(hoistable, prepared);
  if (options.inspect_final) options.inspect_final(graph);

  Compiled compiled =
      load_program(generate_program(graph, target, options, owns_constants), target);
  if (portable && constants) compiled.portable = std::move(*portable).finish(*constants);
  if (prepared.empty()) return compiled;
  compiled.preparation =
      runtime::load(generate_program(hoisted.graph, target, options, owns_constants).program,
                    /*keeps_workspaces=*/false);
  for (const Value source : hoisted.sources) {
    compiled.prepared_from.push_back(std::ranges::find(graph.inputs(), source) -
                                     graph.inputs().begin());
  }
  for (const Value value : prepared)
    compiled.report.constant_bytes += byte_size(value.type()).value();
  return compiled;
}

Relocatable compile_ahead(graph::Graph graph, const Options& options, std::string_view prefix) {
  const Target& target = find_target(options.target);
  optimize(graph, options);
  specialize(graph, target, options);
  const auto constants = compute_constants(graph, lower::hoistable(graph, Known::WhenCompiled),
                                           target_for_constants(target), options);
  require(constants.has_value(), "the model's work on its constants fails");
  Scheduled scheduled = schedule_program(graph, target, options, true);
  std::vector<std::string> objects(scheduled.kernels.size());
  runtime::parallel_for(options.team, objects.size(), [&](size_t i) {
    objects[i] =
        codegen::generate_object(*scheduled.kernels[i], target, fmt::format("{}{}", prefix, i));
  });
  return {std::move(scheduled.program), std::move(objects)};
}

}  // namespace afterglow::compiler
