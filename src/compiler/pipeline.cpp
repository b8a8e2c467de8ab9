#include "compiler/backends.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "lower/attention.h"
#include "lower/axes.h"
#include "lower/compaction.h"
#include "lower/concatenation.h"
#include "lower/packing.h"
#include "lower/splitting.h"
#include "lower/unpacked_products.h"
#include "passes/passes.h"
#include "quantize/prequantized.h"

namespace afterglow::compiler {
namespace {

using namespace lower;
using namespace passes;
using namespace quantize;
using Pipeline = std::vector<std::pair<std::string_view, std::function<void(graph::Graph&)>>>;

void run(const Pipeline& pipeline, graph::Graph& graph, const Options& options) {
  constexpr int64_t kMostElementsShown = 16;
  for (const auto& [stage, pass] : pipeline) {
    const std::vector<graph::Value> before = graph.nodes();
    pass(graph);
    // Most passes find nothing to do, and verifying takes longer than they.
    if (graph.nodes() != before || &stage == &pipeline.back().first) graph::verify(graph);
    if (options.dump) options.dump(stage, graph::print(graph, kMostElementsShown));
  }
}

Packer packer_for(const Target& target, const Options& options) {
  Packer packer{&target, std::bind_front(kernels::panel_width, std::cref(target))};
  if (options.winograd)
    packer.winograd_points = std::bind_front(kernels::winograd_points, std::cref(target));
  return packer;
}

}  // namespace

std::vector<LayerReport> optimize(graph::Graph& graph, const Options& options) {
  std::vector<LayerReport> layers;
  const auto lower_layers = [&](graph::Graph& g) {
    if (options.probe) {
      add_probe(g, *options.probe, options.precision, *options.calibration);
    } else {
      layers = lower_precision(g, options.precision,
                               options.calibration ? *options.calibration : Calibration());
    }
  };
  run(
      {
          {"imported", eliminate_dead_code},
          {"simplified", simplify},
          {"folded", fold_constants},
          {"shared", eliminate_common_subexpressions},
          {"hoisted", hoist_products},
          {"attention", match_attention},
          {"ranges", find_attention_ranges},
          {"groups", group_attention_heads},
          {"layouts", propagate_layouts},
          {"folded", fold_constants},  // per-channel constants have followed the layout
          {"padding", fold_padding},
          {"quantized", match_quantized_products},
          {"batch-norms", fold_batch_norms},
          {"precision", lower_layers},
          {"simplified", simplify},
          {"layouts", propagate_layouts},
          {"folded", fold_constants},
          {"shared", eliminate_common_subexpressions},
      },
      graph, options);
  return layers;
}

void specialize(graph::Graph& graph, const Target& target, const Options& options) {
  const auto pack = [&](graph::Graph& g) {
    pack_weights(g, packer_for(target, options), packer_for(target_for_constants(target), options));
  };
  run(
      {
          {"apart", assume_no_overlap},
          {"compacted", compact_rows},
          {"boundary", [&](graph::Graph& g) { transpose_boundary(g, options.orders); }},
          {"runs", split_attention},
          {"unpacked", avoid_packing},
          {"simplified", simplify},
          {"packed", pack},
          {"layouts", propagate_layouts},  // packing pads some inputs
          {"axes", work_across_memory},
          {"layouts", propagate_layouts},
          {"simplified", simplify},
          {"shared", eliminate_common_subexpressions},  // a weight used twice is packed once
          {"folded", fold_constants},
          {"split", split_reductions},
          {"concatenations", split_wide_concatenations},
      },
      graph, options);
}

}  // namespace afterglow::compiler
