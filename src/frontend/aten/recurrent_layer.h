// One recurrent layer in one direction: a loop over time, whose products with the input are done
// ahead.
#pragma once

#include <span>

#include "frontend/aten/call.h"

namespace afterglow::aten {

enum class Cell : uint8_t { Lstm, Gru, Tanh, Relu };

/// How ONNX's cells may differ from PyTorch's.
struct CellVariation {
  /// Of the gates, of the new values, and of an LSTM's cell state. A plain cell has only the first.
  /// Null or missing means the usual one.
  std::vector<std::function<Value(Value)>> activations;
  /// If not 0, what a gate or a new value is computed from is clamped to this size.
  double clip = 0;
  /// An LSTM's weights from its cell state to the input, forget and output gates. May be empty.
  std::vector<Value> peepholes;
  /// What an LSTM's product reads in place of the hidden state. May be null.
  std::function<Value(Value)> rounded;
  /// Whether a GRU resets the hidden state before its product, and not after.
  bool resets_first = false;
};

class RecurrentLayer {
 public:
  /// The hidden state, and for an LSTM then the cell's. Each is [1, batch, feature].
  using State = std::vector<Value>;

  /// `weights` are the input's and the hidden state's, then perhaps their biases, then perhaps a
  /// projection. Their gates are in PyTorch's order.
  RecurrentLayer(Cell cell, std::span<const Value> weights, CellVariation variation = {})
      : cell_(cell), weights_(weights), variation_(std::move(variation)) {}

  /// Over x[time, batch, feature]. `is_live`[time, batch, 1] is null, or says which steps lie
  /// within their sequence.
  Value sweep(Value x, bool backward, Value is_live, State& state) const;

  Value share_of_input(Value x) const;
  State step(Value from_input, const State& state) const;

 private:
  bool has_biases() const { return weights_.size() >= 4; }
  Value activated(size_t which, Value x, Value (*usual)(Value)) const;
  State lstm_step(Value from_input, const State& state) const;
  State gru_step(Value from_input, Value hidden) const;

  Cell cell_;
  std::span<const Value> weights_;
  CellVariation variation_;
};

}  // namespace afterglow::aten
