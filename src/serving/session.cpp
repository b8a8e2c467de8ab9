#include "serving/session.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/interrupt.h"
#include "graph/copy.h"

namespace afterglow::serving {

void require_self_contained(const graph::Graph& graph) {
  require<UnsupportedError>(compiler::signature_of(graph).given_sizes().empty(),
                            "it has a size that is not a polynomial in its inputs' dimensions");
}

class Session::Turn {
 public:
  explicit Turn(Turns& turns) : turns_(&turns) {
    constexpr std::chrono::milliseconds kPatience(50);
    require(turns.holder != std::this_thread::get_id(),
            "a signal handler called a model with state in the middle of that model's own call");
    // The thread sanitizer does not follow a wait by the steady clock.
    while (!turns.mutex.try_lock_until(std::chrono::system_clock::now() + kPatience))
      check_interrupt();
    turns.holder = std::this_thread::get_id();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    turns_->holder = std::thread::id();
    turns_->mutex.unlock();
  }

 private:
  Turns* turns_;
};

Session::Session(storage::Model model, compiler::Options options) : model_(std::move(model)) {
  require_self_contained(*model_.graph);
  options.winograd = options.winograd && model_.winograd;
  options.keeps_graph = true;
  compiled_ = compiler::compile(graph::clone(*model_.graph), options);
  model_.graph = compiled_.portable;
  for (const Array& tensor : std::exchange(model_.state, {})) state_.push_back(tensor.clone());
  signature_ = compiled_.executable->signature();
  signature_.inputs.resize(signature_.inputs.size() - state_.size());
  signature_.outputs = trimmed(signature_.outputs, std::ssize(model_.written), 0);
}

bool Session::writes_to(size_t argument) const {
  return std::ranges::count(model_.written, argument) > 0;
}

void Session::run(const runtime::Call& call) const {
  if (model_.written.empty() && state_.empty()) {
    compiled_.executable->run(call);
    return;
  }
  signature_.bind(call.inputs);
  std::optional<Turn> turn;
  if (!state_.empty()) turn.emplace(turns_.get());
  std::vector<TensorView> inputs(call.inputs.begin(), call.inputs.end());
  for (const Array& tensor : state_) inputs.push_back(tensor.view());
  std::vector<Array> updates;
  std::vector<std::byte*> outputs;
  for (const size_t input : model_.written) {
    compiled_.executable->signature().require_unshared(inputs, input);
    const TensorView& old = inputs[input];
    outputs.push_back(
        updates.emplace_back(old.dtype, Ints(old.shape.begin(), old.shape.end())).view().data);
  }
  outputs.insert(outputs.end(), call.outputs.begin(), call.outputs.end());

  compiled_.executable->run(
      {.inputs = inputs, .outputs = outputs, .team = call.team, .step_seconds = call.step_seconds});

  const size_t arguments = call.inputs.size();
  for (size_t i = 0; i < updates.size(); ++i) {
    if (model_.written[i] < arguments) copy(updates[i].view(), inputs[model_.written[i]]);
  }
  if (!turn) return;
  const std::scoped_lock lock(platform::process_mutex());
  for (size_t i = 0; i < updates.size(); ++i) {
    if (model_.written[i] >= arguments)
      std::swap(state_[model_.written[i] - arguments], updates[i]);
  }
}

storage::Model Session::snapshot() const {
  require<UnsupportedError>(model_.graph != nullptr,
                            "the model cannot be saved, because its work on constants fails");
  storage::Model result = model_;
  const std::scoped_lock lock(platform::process_mutex());
  result.state = state_;
  return result;
}

}  // namespace afterglow::serving
