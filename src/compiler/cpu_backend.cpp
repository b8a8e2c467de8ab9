// Generates up to three programs from one graph: the work on constants, which runs now; the work on
// weights, which runs when they change; and the rest, which runs in each call.
#include <algorithm>

#include "compiler/backends.h"
#include "passes/hoisting.h"

namespace afterglow::compiler {
namespace {

using graph::Known;
using graph::Value;

/// Returns false if a check fails, which is then left for the call to report.
bool compute_constants(graph::Graph& graph, const loops::Target& target, const Options& options) {
  const passes::Hoisted hoisted = passes::hoist(graph, Known::WhenCompiled);
  if (hoisted.results.empty()) return true;
  std::vector<TensorView> sources;
  for (const Value source : hoisted.sources) sources.push_back(source->data.view());
  const Compiled compiled = generate_program(hoisted.graph, target, options, false);
  std::vector<Array> values;
  try {
    values = prepare(*compiled.executable, sources, options.team);
  } catch (const Error&) {
    return false;
  }
  std::vector<Value> constants;
  for (const Array& value : values) constants.push_back(graph.add_constant(value));
  graph.replace_by_sources(hoisted.results, constants);
  return true;
}

}  // namespace

Compiled compile_for_cpu(graph::Graph graph, const Options& options) {
  const loops::Target& target = loops::host_target(options.target);
  optimize(graph, target, options);
  const bool owns_constants = compute_constants(graph, target, options);

  const passes::Hoisted hoisted = passes::hoist(graph, Known::WithWeights);
  std::vector<Value> prepared;
  for (const Value result : hoisted.results) prepared.push_back(graph.add_weight("", result.type()));
  graph.replace_by_sources(hoisted.results, prepared);
  if (options.inspect_final) options.inspect_final(graph);

  Compiled compiled = generate_program(graph, target, options, owns_constants);
  if (prepared.empty()) return compiled;
  compiled.preparation = generate_program(hoisted.graph, target, options, owns_constants).executable;
  for (const Value source : hoisted.sources) {
    compiled.prepared_from.push_back(std::ranges::find(graph.inputs(), source) - graph.inputs().begin());
  }
  for (const Value value : prepared) compiled.report.constant_bytes += byte_size(value.type()).value();
  return compiled;
}

}  // namespace afterglow::compiler
