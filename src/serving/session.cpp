#include "serving/session.h"

#include <algorithm>

#include "graph/copy.h"

namespace afterglow::serving {

void require_self_contained(const graph::Graph& graph) {
  require<UnsupportedError>(compiler::signature_of(graph).given_sizes().empty(),
                            "it has a size that is not a polynomial in its inputs' dimensions");
}

Session::Session(storage::Model model, compiler::Options options) : model_(std::move(model)) {
  require_self_contained(*model_.graph);
  options.winograd = options.winograd && model_.winograd;
  options.keeps_graph = true;
  compiled_ = compiler::compile(graph::clone(*model_.graph), options);
  model_.graph = compiled_.portable;
  for (Array& tensor : model_.state) tensor = tensor.clone();
  signature_ = compiled_.executable->signature();
  signature_.inputs.resize(signature_.inputs.size() - model_.state.size());
  signature_.outputs = trimmed(signature_.outputs, std::ssize(model_.written), 0);
}

bool Session::writes_to(size_t argument) const {
  return std::ranges::count(model_.written, argument) > 0;
}

void Session::run(const runtime::Call& call) const {
  if (model_.written.empty() && model_.state.empty()) {
    compiled_.executable->run(call);
    return;
  }
  signature_.bind(call.inputs);
  std::vector<TensorView> inputs(call.inputs.begin(), call.inputs.end());
  for (const Array& tensor : model_.state) inputs.push_back(tensor.view());
  std::vector<Array> updates;
  std::vector<std::byte*> outputs;
  for (const size_t input : model_.written) {
    compiled_.executable->signature().require_unshared(inputs, input);
    const TensorView& old = inputs[input];
    outputs.push_back(
        updates.emplace_back(old.dtype, Ints(old.shape.begin(), old.shape.end())).view().data);
  }
  outputs.insert(outputs.end(), call.outputs.begin(), call.outputs.end());

  std::unique_lock lock(state_mutex_, std::defer_lock);
  if (!model_.state.empty()) lock.lock();
  compiled_.executable->run(
      {.inputs = inputs, .outputs = outputs, .team = call.team, .step_seconds = call.step_seconds});
  for (size_t i = 0; i < updates.size(); ++i) copy(updates[i].view(), inputs[model_.written[i]]);
}

storage::Model Session::snapshot() const {
  require<UnsupportedError>(model_.graph != nullptr,
                            "the model cannot be saved, because its work on constants fails");
  const std::scoped_lock lock(state_mutex_);
  storage::Model result = model_;
  for (Array& tensor : result.state) tensor = tensor.clone();
  return result;
}

}  // namespace afterglow::serving
