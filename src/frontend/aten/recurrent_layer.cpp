#include "frontend/aten/recurrent_layer.h"

#include "graph/control_flow.h"

namespace afterglow::aten {
namespace {

Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }
Value relu(Value x) { return maximum(x, 0); }
Value times_transposed(Value x, Value weight) { return matmul(x, swap_axes(weight, 0, 1)); }

void require_gates(Value weight, const Expr& width, int count) {
  require(weight.rank() == 2 && weight.size(0) == width * count,
          "the weights do not fit a state of size {}", width);
}

}  // namespace

Value RecurrentLayer::sweep(Value x, bool backward, Value is_live, State& state) const {
  const Expr& steps = x.size(0);
  const Value from_input = share_of_input(x);

  LoopBuilder loop(x.graph(), steps);
  const Expr time = backward ? steps - 1 - loop.counter() : loop.counter();
  for (Value& part : state) part = loop.carry(conformed(part, {1, x.size(1), part.size(2)}));
  State next = step(slice(from_input, 0, time, 1), state);
  for (size_t i = 0; i < state.size(); ++i) {
    if (is_live) next[i] = select(slice(is_live, 0, time, 1), next[i], state[i]);
    loop.set_next(state[i], next[i]);
  }
  loop.collect(remove_axes(next[0], {0}), time);
  const std::vector<Value> last = loop.finish();
  state = trimmed(last, 0, 1);
  return last.back();
}

Value RecurrentLayer::share_of_input(Value x) const {
  const Value product = times_transposed(x, weights_[0]);
  if (!has_biases()) return product;
  // A GRU's reset gate scales the hidden state's bias, so that one cannot be added ahead.
  return product + (cell_ == Cell::Gru ? weights_[2] : weights_[2] + weights_[3]);
}

RecurrentLayer::State RecurrentLayer::step(Value from_input, const State& state) const {
  if (cell_ == Cell::Lstm) return lstm_step(from_input, state);
  if (cell_ == Cell::Gru) return gru_step(from_input, state[0]);
  return {activated(0, times_transposed(state[0], weights_[1]) + from_input,
                    cell_ == Cell::Tanh ? graph::tanh : relu)};
}

Value RecurrentLayer::activated(size_t which, Value x, Value (*usual)(Value)) const {
  if (variation_.clip != 0 && which < 2) x = clamp(x, -variation_.clip, variation_.clip);
  const auto& own = variation_.activations;
  return which < own.size() && own[which] ? own[which](x) : usual(x);
}

RecurrentLayer::State RecurrentLayer::lstm_step(Value from_input, const State& state) const {
  const Expr width = state[1].size(2);
  require_gates(weights_[1], width, 4);
  const Value read = variation_.rounded ? variation_.rounded(state[0]) : state[0];
  const Value sums = times_transposed(read, weights_[1]) + from_input;
  const auto part = [&](int number) { return slice(sums, 2, width * number, width); };
  const auto gate = [&](int number, size_t peephole, Value cell) {
    const std::vector<Value>& peepholes = variation_.peepholes;
    return activated(
        0, peepholes.empty() ? part(number) : part(number) + cell * peepholes[peephole], sigmoid);
  };
  const Value cell =
      gate(1, 1, state[1]) * state[1] + gate(0, 0, state[1]) * activated(1, part(2), tanh);
  const Value hidden = gate(3, 2, cell) * activated(2, cell, tanh);
  return {weights_.size() % 2 == 1 ? times_transposed(hidden, weights_.back()) : hidden, cell};
}

RecurrentLayer::State RecurrentLayer::gru_step(Value from_input, Value hidden) const {
  const Expr& width = hidden.size(2);
  require_gates(weights_[1], width, 3);
  const auto part = [&](Value gates, int number) { return slice(gates, 2, width * number, width); };
  const auto share_of = [&](Value x, int first, int count) {
    const auto rows = [&](Value all) {
      return all.rank() == 0 ? all : slice(all, 0, width * first, width * count);
    };
    const Value product = times_transposed(x, rows(weights_[1]));
    return has_biases() ? product + rows(weights_[3]) : product;
  };
  const Value own = share_of(hidden, 0, variation_.resets_first ? 2 : 3);
  const auto gate = [&](int number) {
    return activated(0, part(from_input, number) + part(own, number), sigmoid);
  };
  const Value kept =
      variation_.resets_first ? share_of(gate(0) * hidden, 2, 1) : gate(0) * part(own, 2);
  const Value fresh = activated(1, part(from_input, 2) + kept, tanh);
  return {(hidden - fresh) * gate(1) + fresh};
}

}  // namespace afterglow::aten
