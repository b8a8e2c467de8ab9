// Generates up to three programs from one graph: the work on constants, which runs now; the work on
// weights, which runs when they change; and the rest, which runs in each call.
#include <algorithm>
#include <unordered_set>

#include "compiler/autotune.h"
#include "compiler/backends.h"
#include "compiler/portable_graph.h"
#include "graph/recipes.h"
#include "lower/hoisting.h"
#include "runtime/runner.h"
#include "runtime/streaming.h"

namespace afterglow::compiler {
namespace {

using graph::Known;
using graph::Value;

/// Nothing if a check fails. That is then left for the call to report.
std::optional<std::vector<Array>> compute(const graph::Graph& graph,
                                          const std::vector<Value>& wanted, const Target& host,
                                          const Options& options) {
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
  return has_passed ? std::optional(std::move(values)) : std::nullopt;
}

struct Constants {
  std::vector<Array> values;
  int64_t shared_bytes = 0;
};

/// Computes only what the pool lacks, and adds it there.
std::optional<Constants> through_pool(const graph::Graph& graph, const std::vector<Value>& wanted,
                                      const Target& host, const Options& options) {
  auto& pool = options.weights->arrays;
  graph::Recipes recipes;
  Constants constants;
  std::vector<Value> missing;
  std::unordered_set<std::string> wanted_recipes;  // a tied weight may be two nodes
  for (const Value value : wanted) {
    if (pool.contains(recipes.of(value)) || !wanted_recipes.insert(recipes.of(value)).second) {
      constants.shared_bytes += byte_size(value.type()).value();
    } else {
      missing.push_back(value);
    }
  }
  const auto computed = compute(graph, missing, host, options);
  if (!computed) return std::nullopt;
  for (size_t i = 0; i < missing.size(); ++i) pool.emplace(recipes.of(missing[i]), (*computed)[i]);
  for (const Value value : wanted) constants.values.push_back(pool.at(recipes.of(value)));
  return constants;
}

/// Replaces `wanted` by constants.
std::optional<Constants> compute_constants(graph::Graph& graph, const std::vector<Value>& wanted,
                                           const Target& host, const Options& options) {
  std::optional<Constants> constants;
  if (options.weights) {
    constants = through_pool(graph, wanted, host, options);
  } else if (auto values = compute(graph, wanted, host, options)) {
    constants = {std::move(*values)};
  }
  if (!constants) return std::nullopt;
  std::vector<Value> nodes;
  for (const Array& value : constants->values) nodes.push_back(graph.add_constant(value));
  graph.replace_by_sources(wanted, nodes);
  return constants;
}

/// The graph takes and returns transposes of what the caller has.
void take_as_called(runtime::Parameter& lowered, const runtime::Parameter& called) {
  lowered.type = called.type;
  lowered.order = called.order;
}

}  // namespace

Compiled compile_for_cpu(graph::Graph graph, const Options& options) {
  const Target target = host_target(options.target).on(options.team.size);
  std::optional<PortableGraph> portable;
  const runtime::Signature called = ordered_signature(graph, options);
  if (options.keeps_graph) portable.emplace(graph, options.weights != nullptr);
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

  const bool tunes = options.tunes && !options.probe && owns_constants;
  Assembled main = generate_program(graph, target, options, owns_constants,
                                    tunes ? autotune(graph, target, options) : schedule::Planner());
  runtime::Signature& signature = main.program.signature;
  for (size_t i = 0; i < called.inputs.size(); ++i)
    take_as_called(signature.inputs[i], called.inputs[i]);
  signature.outputs = called.outputs;
  Compiled compiled{runtime::load(std::move(main.program)), std::move(main.report)};
  if (constants) compiled.report.shared_bytes = constants->shared_bytes;
  if (portable && constants) compiled.portable = std::move(*portable).finish(constants->values);
  if (prepared.empty()) return compiled;

  runtime::Program preparation =
      generate_program(hoisted.graph, target, options, owns_constants).program;
  for (const Value source : hoisted.sources) {
    const size_t input = std::ranges::find(graph.inputs(), source) - graph.inputs().begin();
    take_as_called(preparation.signature.inputs[compiled.prepared_from.size()],
                   called.inputs[input]);
    compiled.prepared_from.push_back(input);
  }
  compiled.preparation = runtime::load(std::move(preparation), /*keeps_workspaces=*/false);
  for (const Value value : prepared)
    compiled.report.constant_bytes += byte_size(value.type()).value();
  return compiled;
}

Ahead compile_ahead(graph::Graph graph, const Target& target, const Options& options) {
  optimize(graph, options);
  runtime::Aliasing aliasing = aliasing_of(graph);
  specialize(graph, target, options);
  const auto constants =
      compute_constants(graph, lower::hoistable(graph, Known::WhenCompiled),
                        target_for_constants(target).on(options.team.size), options);
  if (!constants) fail("the model's work on its constants fails");
  Ahead compiled{assemble(graph, target, options, true), std::move(aliasing)};
  compiled.report.shared_bytes = constants->shared_bytes;
  return compiled;
}

}  // namespace afterglow::compiler
