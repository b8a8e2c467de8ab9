// LSTM, unrolled over time.
#include <optional>

#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

struct State {
  Value hidden;
  Value cell;
};

Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }
Value times_transposed(Value x, Value weight) { return matmul(x, swap_axes(weight, 0, 1)); }

/// One layer in one direction, over x[time, batch, feature]. `weights` are the input's and the
/// hidden state's, then perhaps their biases, then perhaps a projection. `is_live`[time, batch, 1]
/// is null, or says which steps lie within their sequence.
Value sweep(Value x, std::span<const Value> weights, bool backward, Value is_live, State& state) {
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
    Value cell = sigmoid(gate(1)) * state.cell + sigmoid(gate(0)) * tanh(gate(2));
    Value hidden = sigmoid(gate(3)) * tanh(cell);
    if (weights.size() % 2 == 1) hidden = times_transposed(hidden, weights.back());
    if (is_live) {
      cell = select(slice(is_live, 0, time, 1), cell, state.cell);
      hidden = select(slice(is_live, 0, time, 1), hidden, state.hidden);
    }
    state = {hidden, cell};
    outputs[time] = state.hidden;
  }
  return concat(std::move(outputs), 0);
}

/// Where the steps of a packed sequence lie in its rows.
struct Packing {
  Packing(Value batch_sizes, const Expr& batch, Expr total) : total(std::move(total)) {
    const Value sequences = iota(batch_sizes.graph(), batch);
    const Value starts = along_axis(Op::CumulativeSum, batch_sizes, 0) - batch_sizes;
    is_live = sequences < insert_axis(batch_sizes, 1);
    rows = select(is_live, insert_axis(starts, 1) + sequences + 1, 0);
  }

  Value unpack(Value packed) const { return gather(pad(packed, {1, 0}, {0, 0}), {rows}); }

  Value pack(Value x) const {
    const Value empty = full(x.graph(), {x.dtype(), {total + 1, x.size(-1)}}, 0);
    return slice(scatter(Op::Scatter, empty, {rows}, x), 0, 1, total);
  }

  Expr total;
  Value is_live;  // [time, batch]
  Value rows;     // counted from 1, with 0 for a step that is not live
};

Argument::List lstm(const Call& c) {
  const bool drops = c["dropout"].number() != 0;
  require<UnsupportedError>(!c["train"].flag() || !drops, "dropout is random in training mode");
  c.ignore({"has_biases"});  // the number of weights tells
  const bool batch_first = c["batch_first"].flag();
  const int64_t directions = c["bidirectional"].flag() ? 2 : 1;
  const int64_t sweeps = c["num_layers"].integer() * directions;
  const std::vector<Value> initial = c["hx"].values();
  std::vector<Value> weights = c["params"].values();
  for (Value& weight : weights) weight = floating(weight);
  const bool is_packed = c.has("batch_sizes");
  require(c.self().rank() == (is_packed ? 2 : 3) && initial.size() == 2 && initial[0].rank() == 3 &&
              initial[1].rank() == 3,
          "expected an input and two states of 3 dimensions");
  require(sweeps > 0 && std::ssize(weights) >= 2 * sweeps && std::ssize(weights) % sweeps == 0,
          "{} weights do not fit {} layers and directions", weights.size(), sweeps);
  const size_t each = weights.size() / sweeps;

  Value x = batch_first ? swap_axes(floating(c.self()), 0, 1) : floating(c.self());
  std::optional<Packing> packing;
  Value is_live;
  if (is_packed) {
    x = packing.emplace(c["batch_sizes"].value(), initial[0].size(1), x.size(0)).unpack(x);
    is_live = insert_axis(packing->is_live, 2);
  }
  require(x.size(0) != 0, "the sequence is empty");
  std::vector<Value> hiddens;
  std::vector<Value> cells;
  for (int64_t first = 0; first < sweeps; first += directions) {
    std::vector<Value> outputs;
    for (int64_t i = first; i < first + directions; ++i) {
      State state{floating(slice(initial[0], 0, i, 1)), floating(slice(initial[1], 0, i, 1))};
      outputs.push_back(
          sweep(x, std::span(weights).subspan(i * each, each), i != first, is_live, state));
      hiddens.push_back(state.hidden);
      cells.push_back(state.cell);
    }
    x = concat(std::move(outputs), 2);
  }
  if (packing) x = packing->pack(x);
  const DType dtype = c.self().dtype();
  return {convert(batch_first ? swap_axes(x, 0, 1) : x, dtype), convert(concat(hiddens, 0), dtype),
          convert(concat(cells, 0), dtype)};
}

/// What torch.compile makes of one layer in one direction.
Argument::List onednn_layer(const Call& c) {
  constexpr int64_t kLstm = 2;
  c.ignore({"batch_sizes", "hidden_size", "num_layers", "bidirectional", "train"});
  require<UnsupportedError>(c["mode"].integer() == kLstm && !c["batch_first"].flag(),
                            "only a time-major LSTM is implemented");
  c.ignore({"weight2", "weight3"});
  std::vector<Value> weights;
  for (int i = 1; i <= (c["has_biases"].flag() ? 4 : 2); ++i)
    weights.push_back(floating(c[i].value()));
  const Value hidden = c["hx_"].value();
  State state{with_rank(floating(hidden), 3), with_rank(floating(c["cx_"].value()), 3)};
  const Value y = sweep(floating(c.self()), weights, c["reverse"].flag(), {}, state);
  const auto like_given = [&](Value v) {
    return convert(reshape(v, hidden.shape()), hidden.dtype());
  };
  return {convert(y, c.self().dtype()), like_given(state.hidden), like_given(state.cell), {}};
}

}  // namespace

void define_recurrent(Library& library) {
  library.define("lstm", lstm);
  library.define("mkldnn_rnn_layer", onednn_layer);
}

}  // namespace afterglow::aten
