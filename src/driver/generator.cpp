#include "driver/generator.h"

#include <utility>

#include "generate/layout.h"
#include "graph/batching.h"
#include "graph/builders.h"
#include "graph/copy.h"
#include "passes/passes.h"
#include "quantize/block_layers.h"
#include "target/tuning.h"

namespace afterglow::driver {
namespace {

using namespace generate;
using graph::Graph;

void tidy(Graph& graph) {
  passes::assume_no_overlap(graph);
  passes::eliminate_dead_code(graph);
  passes::simplify(graph);
  passes::fold_constants(graph);
  passes::eliminate_common_subexpressions(graph);
  passes::simplify(graph);
}

/// Beams need it for every row of logits, and generated code is many times quicker at it. It is NaN
/// unless they are finite or -inf.
void add_normalizer(Graph& step) {
  const graph::Value logits = step.outputs().back();
  const graph::Value largest = reduce(graph::Op::ReduceMax, logits, {0});
  step.add_output(reshape(largest + log(sum(exp(logits - largest), {0})), {}));
}

Graph for_prefill(const Graph& step) {
  return batched(step, {Expr::symbol("tokens", {1, tuning::kTokensPerPrefill}),
                        {kToken, kPosition, kSlot},
                        Expr::symbol("results", {0, tuning::kTokensPerPrefill})});
}

/// Beams share their source, and so read its keys and values together.
Graph for_decode(const Graph& step, bool has_source) {
  const Ints own{kToken, kPosition, kSlot, kSlots};
  const Expr rows = Expr::symbol("rows", {1, kMostRows});
  if (!has_source) return batched(step, {rows, own});
  return batched(batched(step, {Expr::symbol("beams", {1, kMostRows}), own}),
                 {rows, joined(own, {kSourceSlots, kSourceLength})});
}

template <typename Compile>
serving::Module make_module(const Traces& traces, const Compile& compile) {
  serving::Module module{.attachments = traces.attachments};
  const auto add = [&](std::string_view name) -> auto& {
    return module.functions.emplace_back(serving::Function{std::string(name)}).variants;
  };
  add(kDecode).push_back(compile(
      traces.step, [&](const Graph& step) { return for_decode(step, !traces.encoder.empty()); }));
  add(kPrefill).push_back(compile(traces.step, for_prefill));
  if (!traces.encoder.empty()) add(kEncode);
  for (const Graph& variant : traces.encoder)
    module.functions.back().variants.push_back(
        compile(variant, [](const Graph& own) { return clone(own); }));
  return module;
}

void add_rows(std::vector<double>& sums, const Array& reading) {
  const std::vector<double> numbers = reading.values<double>();
  sums.resize(reading.shape().back());
  for (size_t i = 0; i < numbers.size(); ++i) sums[i % sums.size()] += numbers[i];
}

/// Runs the model in float32. One with an encoder continues each input by itself, for its decoder.
quantize::Importance measure(const Traces& traces, compiler::Options options,
                             const std::vector<Request>& requests) {
  quantize::Importance importance;
  options.weights = std::make_shared<compiler::WeightPool>();
  const Generator probed(make_module(traces, [&](const Graph& graph, const auto& batch) {
    Graph longer = clone(graph);
    const size_t results = longer.outputs().size() - longer.writes().inputs.size();
    const std::vector<std::string> names = quantize::add_importance_probes(longer);
    compiler::Compiled compiled = compiler::compile(batch(longer), options);
    compiled.executable = compiler::with_readings(
        compiled.executable, results, [&importance, names](std::span<const Array> readings) {
          for (size_t i = 0; i < names.size(); ++i) add_rows(importance[names[i]], readings[i]);
        });
    return compiled;
  }));
  for (Request request : requests) {
    request.team = options.team;
    request.settings =
        R"({"max_new_tokens": 32, "min_length": 0, "num_beams": 1, "num_return_sequences": 1, "do_sample": false})";
    if (traces.encoder.empty() || request.decoder_input_ids) {
      probed.score(request);
    } else {
      probed.generate(request);
    }
  }
  return importance;
}

}  // namespace

serving::Module build_generator(Traces traces, compiler::Options options,
                                const std::optional<Quantization>& quantization) {
  add_normalizer(traces.step);
  std::vector<Graph*> graphs{&traces.step};
  for (Graph& variant : traces.encoder) graphs.push_back(&variant);
  for (Graph* graph : graphs) tidy(*graph);
  if (quantization) {
    quantize::BlockOptions blocks{quantization->bits,
                                  std::exchange(options.precision, {}).float_layers};
    if (!quantization->calibration.empty())
      blocks.importance = measure(traces, options, quantization->calibration);
    quantize_in_blocks(graphs, blocks);
    for (Graph* graph : graphs) tidy(*graph);
  }

  options.keeps_graph = true;
  options.weights = std::make_shared<compiler::WeightPool>();
  serving::Module module = make_module(traces, [&](const Graph& graph, const auto& batch) {
    return compiler::compile(batch(graph), options);
  });
  options.precision = {};
  for (Graph& graph : traces.features)
    module.functions.push_back(
        {std::string(kFeatures), {compiler::compile(std::move(graph), options)}});
  return module;
}

}  // namespace afterglow::driver
