// LSTM, GRU and RNN: stacks of layers, packed sequences and single steps.
#include <optional>

#include "frontend/aten/promotion.h"
#include "frontend/aten/recurrent_layer.h"

namespace afterglow::aten {
namespace {

using State = RecurrentLayer::State;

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

Argument::List recurrent(const Call& c, Cell cell) {
  const bool drops = c["dropout"].number() != 0;
  require<UnsupportedError>(!c["train"].flag() || !drops, "dropout is random in training mode");
  c.ignore({"has_biases"});  // the number of weights tells
  const bool batch_first = c["batch_first"].flag();
  const int64_t directions = c["bidirectional"].flag() ? 2 : 1;
  const int64_t sweeps = c["num_layers"].integer() * directions;
  const std::vector<Value> initial = cell == Cell::Lstm ? c["hx"].values() : State{c["hx"].value()};
  std::vector<Value> weights = c["params"].values();
  for (Value& weight : weights) weight = floating(weight);
  const bool is_packed = c.has("batch_sizes");
  require(c.self().rank() == (is_packed ? 2 : 3) &&
              initial.size() == (cell == Cell::Lstm ? 2 : 1) && initial.front().rank() == 3 &&
              initial.back().rank() == 3,
          "expected an input and states of 3 dimensions");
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
  require_sizes(c.graph(), at_least(x.size(0), 1), "the sequence is empty");
  std::vector<std::vector<Value>> finals(initial.size());
  for (int64_t first = 0; first < sweeps; first += directions) {
    std::vector<Value> outputs;
    for (int64_t i = first; i < first + directions; ++i) {
      State state;
      for (const Value all : initial) state.push_back(floating(slice(all, 0, i, 1)));
      outputs.push_back(RecurrentLayer(cell, std::span(weights).subspan(i * each, each))
                            .sweep(x, i != first, is_live, state));
      for (size_t part = 0; part < state.size(); ++part) finals[part].push_back(state[part]);
    }
    x = concat(std::move(outputs), 2);
  }
  if (packing) x = packing->pack(x);
  const DType dtype = c.self().dtype();
  Argument::List results{convert(batch_first ? swap_axes(x, 0, 1) : x, dtype)};
  for (const std::vector<Value>& parts : finals)
    results.emplace_back(convert(concat(parts, 0), dtype));
  return results;
}

/// One step, as in nn.LSTMCell.
Argument one_step(const Call& c, Cell cell) {
  State state = cell == Cell::Lstm ? c["hx"].values() : State{c["hx"].value()};
  require(c.self().rank() == 2 && state.size() == (cell == Cell::Lstm ? 2 : 1) &&
              state.front().rank() == 2,
          "expected an input and states of 2 dimensions");
  const Shape shape{c.self().size(0), state[0].size(1)};
  for (Value& part : state) part = with_rank(conformed(floating(part), shape), 3);
  std::vector<Value> weights{floating(c["w_ih"].value()), floating(c["w_hh"].value())};
  if (c["b_ih"] || c["b_hh"]) {
    for (const Argument& bias : {c["b_ih"], c["b_hh"]})
      weights.push_back(bias ? floating(bias.value()) : scalar_like(weights[0], 0));
  }
  const RecurrentLayer layer(cell, weights);
  Argument::List next;
  for (const Value part : layer.step(layer.share_of_input(with_rank(floating(c.self()), 3)), state))
    next.emplace_back(convert(remove_axes(part, {0}), c.self().dtype()));
  return cell == Cell::Lstm ? Argument(next) : next[0];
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
  const Value y =
      RecurrentLayer(Cell::Lstm, weights).sweep(floating(c.self()), c["reverse"].flag(), {}, state);
  const auto like_given = [&](Value v) {
    return convert(reshape(v, hidden.shape()), hidden.dtype());
  };
  return {convert(y, c.self().dtype()), like_given(state[0]), like_given(state[1]), {}};
}

}  // namespace

void define_recurrent(Library& library) {
  for (const auto& [name, cell] : {std::pair("lstm", Cell::Lstm),
                                   {"gru", Cell::Gru},
                                   {"rnn_tanh", Cell::Tanh},
                                   {"rnn_relu", Cell::Relu}}) {
    library.define(name, [cell](const Call& c) { return recurrent(c, cell); });
    library.define_traced(fmt::format("{}_cell", name),
                          [cell](const Call& c) { return one_step(c, cell); });
  }
  library.define("mkldnn_rnn_layer", onednn_layer);
}

}  // namespace afterglow::aten
