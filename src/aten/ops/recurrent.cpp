// LSTM, unrolled over time.
#include "aten/promotion.h"

namespace afterglow::aten {
namespace {

struct State {
  Value hidden;
  Value cell;
};

Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }
Value times_transposed(Value x, Value weight) { return matmul(x, swap_axes(weight, 0, 1)); }

/// One layer in one direction, over x[time, batch, feature]. `weights` are the input's and the
/// hidden state's, then perhaps their biases, then perhaps a projection.
Value sweep(Value x, std::span<const Value> weights, bool backward, State& state) {
  Value from_input = times_transposed(x, weights[0]);
  if (weights.size() >= 4) from_input = from_input + (weights[2] + weights[3]);
  const int64_t steps = x.size(0).value();
  const Expr width = state.cell.size(-1);
  std::vector<Value> outputs(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t time = backward ? steps - 1 - i : i;
    const Value gates = times_transposed(state.hidden, weights[1]) + slice(from_input, 0, time, 1);
    require(gates.size(2) == width * 4, "the weights do not fit a state of size {}", width);
    const auto gate = [&](int number) { return slice(gates, 2, width * number, width); };
    state.cell = sigmoid(gate(1)) * state.cell + sigmoid(gate(0)) * tanh(gate(2));
    state.hidden = sigmoid(gate(3)) * tanh(state.cell);
    if (weights.size() % 2 == 1) state.hidden = times_transposed(state.hidden, weights.back());
    outputs[time] = state.hidden;
  }
  return concat(std::move(outputs), 0);
}

Argument::List lstm(const Call& c) {
  require<UnsupportedError>(!c.has("batch_sizes"), "packed sequences are not implemented");
  const bool drops = c["dropout"].number() != 0;
  require<UnsupportedError>(!c["train"].flag() || !drops,
                            "dropout is random in training mode; call model.eval() first");
  c.ignore({"has_biases"});  // the number of weights tells
  const bool batch_first = c["batch_first"].flag();
  const int64_t directions = c["bidirectional"].flag() ? 2 : 1;
  const int64_t sweeps = c["num_layers"].integer() * directions;
  const std::vector<Value> initial = c["hx"].values();
  std::vector<Value> weights = c["params"].values();
  for (Value& weight : weights) weight = floating(weight);
  require(c.self().rank() == 3 && initial.size() == 2 && initial[0].rank() == 3 &&
              initial[1].rank() == 3,
          "expected an input and two states of 3 dimensions");
  require(sweeps > 0 && std::ssize(weights) >= 2 * sweeps && std::ssize(weights) % sweeps == 0,
          "{} weights do not fit {} layers and directions", weights.size(), sweeps);
  const size_t each = weights.size() / sweeps;

  Value x = batch_first ? swap_axes(floating(c.self()), 0, 1) : floating(c.self());
  require(x.size(0) != 0, "the sequence is empty");
  std::vector<Value> hiddens;
  std::vector<Value> cells;
  for (int64_t first = 0; first < sweeps; first += directions) {
    std::vector<Value> outputs;
    for (int64_t i = first; i < first + directions; ++i) {
      State state{floating(slice(initial[0], 0, i, 1)), floating(slice(initial[1], 0, i, 1))};
      outputs.push_back(sweep(x, std::span(weights).subspan(i * each, each), i != first, state));
      hiddens.push_back(state.hidden);
      cells.push_back(state.cell);
    }
    x = concat(std::move(outputs), 2);
  }
  const DType dtype = c.self().dtype();
  return {convert(batch_first ? swap_axes(x, 0, 1) : x, dtype), convert(concat(hiddens, 0), dtype),
          convert(concat(cells, 0), dtype)};
}

}  // namespace

void define_recurrent(Library& library) { library.define("lstm", lstm); }

}  // namespace afterglow::aten
