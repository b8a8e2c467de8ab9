#include "driver/ahead.h"

#include <algorithm>
#include <set>

#include "driver/module.h"
#include "graph/copy.h"
#include "image/file.h"
#include "serving/state.h"
#include "target/tuning.h"

namespace afterglow::driver {
namespace {

image::Variant compile_variant(const graph::Graph& graph, const Target& target,
                               const compiler::Options& options, image::WeightWriter& weights,
                               const CodeMaker& make_code) {
  graph::Graph own = graph::clone(graph);
  own.forget_folders();
  compiler::Ahead compiled = compile_ahead(std::move(own), target, options);
  make_code(compiled, target);
  std::vector<image::Tensor> constants;
  for (const Array& constant : std::exchange(compiled.program.constants, {}))
    constants.push_back(weights.add(constant));
  return {std::move(compiled.program), std::move(constants), std::move(compiled.aliasing),
          std::move(compiled.report)};
}

}  // namespace

std::vector<Target> targets_named(const std::vector<std::string>& names, int64_t threads) {
  require(!names.empty(), "name at least one target");
  std::set<const Target*> in_order;
  for (const std::string& name : names) in_order.insert(&find_target(name));
  std::vector<Target> targets;
  for (const Target* target : in_order)
    targets.push_back(target->on(threads > 0 ? threads : tuning::kThreadsPlannedAhead));
  return targets;
}

image::Image compile_image(const storage::Model& model, std::span<const Target> targets,
                           compiler::Options options, image::WeightWriter& weights,
                           const CodeMaker& make_code) {
  options.winograd = options.winograd && model.winograd;
  image::Image result;
  for (const Target& target : targets) {
    options.weights = pool_for(model);
    image::Build& build =
        result.builds.emplace_back(image::Build{std::string(target.name),
                                                target.architecture,
                                                {target.features.begin(), target.features.end()}});
    for (const storage::Function& stored : model.functions) {
      image::Function& function = build.functions.emplace_back(image::Function{
          stored.name, {}, stored.state, stored.replaced, stored.description, stored.result_names});
      for (const auto& graph : stored.variants)
        function.variants.push_back(compile_variant(*graph, target, options, weights, make_code));
    }
  }
  for (const auto& [name, value] : model.state)
    result.state.push_back({name, value.shape(), weights.add(serving::compacted(value))});
  for (const auto& [name, text] : model.attachments) result.attachments[name] = weights.add(text);
  result.weight_bytes = weights.size();
  return result;
}

void write_compiled(const storage::Model& model, std::span<const Target> targets,
                    const compiler::Options& options, const Sink& sink) {
  image::write_file(sink, [&](image::WeightWriter& weights) {
    return compile_image(model, targets, options, weights,
                         [&](compiler::Assembled& compiled, const Target& target) {
                           compiler::add_code(compiled, target, options);
                         });
  });
}

}  // namespace afterglow::driver
