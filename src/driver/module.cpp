#include "driver/module.h"

#include "driver/specializations.h"
#include "graph/copy.h"
#include "quantize/tuning.h"

namespace afterglow::driver {
namespace {

using serving::Function;
using serving::Module;

void require_self_contained(const runtime::Signature& signature) {
  require<UnsupportedError>(signature.given_sizes().empty(),
                            "it has a size that is not a polynomial in its inputs' dimensions");
}

void require_graph(const std::string& why_only_declared, std::string_view action) {
  require<UnsupportedError>(
      why_only_declared.empty(),
      "the model is compiled for each call's shapes or values, so it cannot be {} "
      "until sizes= or constants= fixes them: {}",
      action, why_only_declared);
}

}  // namespace

storage::Model stored_model(const Module& module, std::vector<Slot> state) {
  require<UnsupportedError>(module.has_graphs,
                            "the model was loaded from a compiled file, which holds no graph, so "
                            "it cannot be saved, pickled or bundled: use its source for that");
  storage::Model model{
      .state = std::move(state), .winograd = module.winograd, .attachments = module.attachments};
  for (const Function& function : module.functions) {
    require_graph(function.why_only_declared, "saved or bundled");
    storage::Function& stored =
        model.functions.emplace_back(storage::Function{function.name,
                                                       {},
                                                       function.state,
                                                       function.replaced,
                                                       function.description,
                                                       function.result_names});
    for (const compiler::Compiled& variant : function.variants) {
      require_self_contained(variant.executable->signature());
      require<UnsupportedError>(variant.portable != nullptr,
                                "the model cannot be saved, because its work on constants fails");
      stored.variants.push_back(std::make_shared<const graph::Graph>(variant.portable->expanded()));
    }
  }
  return model;
}

std::shared_ptr<compiler::WeightPool> pool_for(const storage::Model& model) {
  const storage::Function& first = model.functions.at(0);
  const bool shares = model.functions.size() > 1 || first.variants.size() > 1 || first.specialize;
  return shares ? std::make_shared<compiler::WeightPool>() : nullptr;
}

Module compile_module(const storage::Model& model, compiler::Options options,
                      const quantize::Trial* trial) {
  options.winograd = options.winograd && model.winograd;
  if (trial != nullptr)
    std::tie(options.precision, options.probe) = std::tie(trial->precision, trial->probe);
  options.keeps_graph = !options.probe;
  options.weights = pool_for(model);
  Module module{.initial_state = std::make_shared<const serving::InitialState>(model.state),
                .winograd = model.winograd,
                .attachments = model.attachments};
  size_t graphs = 0;
  for (const storage::Function& stored : model.functions) {
    Function& function = module.functions.emplace_back(Function{
        stored.name, {}, stored.state, stored.replaced, stored.description, stored.result_names});
    function.why_only_declared = stored.why_only_declared;
    if (trial != nullptr) require_graph(stored.why_only_declared, "quantized");
    for (const auto& graph : stored.variants) {
      if (trial != nullptr) options.calibration = trial->calibration_of(graphs++);
      function.variants.push_back(compiler::compile(graph::clone(*graph), options));
      require_self_contained(function.variants.back().executable->signature());
    }
    if (!stored.why_only_declared.empty()) function.variants[0].report.kernels.clear();
    if (stored.specialize && trial == nullptr) {
      compiler::Options later = options;
      later.keeps_graph = false;
      function.specializations = make_specializations(stored.specialize, later);
      function.preferred = stored.preferred;
    }
  }
  return module;
}

}  // namespace afterglow::driver
