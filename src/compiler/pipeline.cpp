#include "compiler/backends.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "passes/passes.h"
#include "schedule/schedule.h"

namespace afterglow::compiler {

void optimize(graph::Graph& graph, const loops::Target& target, const Options& options) {
  using namespace passes;
  Packer packer{.panel_width = std::bind_front(schedule::panel_width, std::cref(target))};
  if (options.winograd) packer.winograd_points = std::bind_front(schedule::winograd_points, std::cref(target));
  const auto pack = [&](graph::Graph& g) { pack_weights(g, packer); };
  const std::vector<std::pair<std::string_view, std::function<void(graph::Graph&)>>> pipeline = {
      {"imported", eliminate_dead_code},
      {"simplified", simplify},
      {"folded", fold_constants},
      {"shared", eliminate_common_subexpressions},
      {"attention", match_attention},
      {"layouts", propagate_layouts},
      {"folded", fold_constants},  // per-channel constants have followed the layout
      {"batch-norms", fold_batch_norms},
      {"packed", pack},
      {"layouts", propagate_layouts},  // packing pads some inputs
      {"simplified", simplify},
      {"shared", eliminate_common_subexpressions},  // a weight used twice is packed once
      {"folded", fold_constants},
  };

  constexpr int64_t kMostElementsShown = 16;
  for (const auto& [stage, pass] : pipeline) {
    pass(graph);
    graph::verify(graph);
    if (options.dump) options.dump(stage, graph::print(graph, kMostElementsShown));
  }
}

}  // namespace afterglow::compiler
