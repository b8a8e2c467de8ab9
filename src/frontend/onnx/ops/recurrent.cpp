// LSTM, GRU and RNN, on the operator library's layer.
#include <algorithm>

#include "frontend/aten/recurrent_layer.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/activations.h"
#include "frontend/onnx/ops/quantization.h"

namespace afterglow::onnx {
namespace {

using aten::Cell;
using Activation = std::function<Value(Value)>;

/// Of all directions, one after the other.
std::vector<Activation> activations_of(const Operation& op) {
  std::vector<Activation> all;
  const AttributeProto* alphas = op.attribute("activation_alpha");
  const AttributeProto* betas = op.attribute("activation_beta");
  size_t taken = 0;  // of each list, by the activations that have parameters
  const auto parameter = [&](const AttributeProto* list, float otherwise) -> double {
    return list != nullptr && taken < list->numbers.size() ? list->numbers[taken] : otherwise;
  };
  const AttributeProto* given = op.attribute("activations");
  for (std::string name : given != nullptr ? given->texts : std::vector<std::string>()) {
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (name == "hardsigmoid") {
      all.emplace_back(HardSigmoid{parameter(alphas, HardSigmoid::kUsualSlope),
                                   parameter(betas, HardSigmoid::kUsualShift)});
      ++taken;
      continue;
    }
    require<UnsupportedError>(name == "sigmoid" || name == "tanh" || name == "relu",
                              "the activation '{}' is not supported", name);
    all.emplace_back([&op, name](Value x) { return op.apply("aten::" + name, {{"self", x}}); });
  }
  return all;
}

class Recurrence {
 public:
  /// `gates` has ONNX's position of each of PyTorch's gates.
  Recurrence(const Operation& op, Cell cell, Ints gates, bool is_quantized = false)
      : op_(op),
        is_quantized_(is_quantized),
        weights_{weight(1), weight(2)},
        cell_(cell),
        gates_(std::move(gates)),
        is_batch_first_(op.flag("layout")),
        direction_(op.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        width_(weights_[1].size(2)),
        x_(op.broadcaster().with_size(time_first(floating(op.of_rank(0, 3))), 2,
                                      weights_[0].size(2))) {
    require(op.integer("hidden_size", width_.value()) == width_.value(),
            "hidden_size does not fit the weights");
    require<UnsupportedError>(!op.flag("input_forget"), "input_forget is not supported");
  }

  Results run() const {
    Graph& graph = op_.graph();
    Value is_live;
    Value lengths;
    if (op_.optional(4)) {
      lengths =
          along(convert(op_.broadcaster().with_shape(op_[4], {x_.size(1)}), DType::I64), 1, 3);
      is_live = coordinates(graph, x_.shape(), 0) < lengths;
    }
    const Value x = is_quantized_ ? through_8_bits(op_, x_) : x_;
    std::vector<std::vector<Value>> outputs(cell_ == Cell::Lstm ? 3 : 2);
    for (int64_t i = 0; i < directions_; ++i) {
      std::vector<Value> state;
      for (size_t part = 1; part < outputs.size(); ++part) state.push_back(initial(4 + part, i));
      const std::vector<Value> weights = weights_of(i);
      const Value y = aten::RecurrentLayer(cell_, weights, variation_of(i))
                          .sweep(x, i == 1 || direction_ == "reverse", is_live, state);
      outputs[0].push_back(insert_axis(is_live ? select(is_live, y, 0) : y, 1));
      for (size_t part = 0; part < state.size(); ++part)
        outputs[part + 1].push_back(is_live ? select(lengths > 0, state[part], 0) : state[part]);
    }
    const Value y = concat(outputs[0], 1);
    Results results{convert(is_batch_first_ ? move_axis(y, 2, 0) : y, op_[0].dtype())};
    for (size_t part = 1; part < outputs.size(); ++part)
      results.emplace_back(convert(time_first(concat(outputs[part], 0)), op_[0].dtype()));
    return results;
  }

 private:
  Value time_first(Value x) const { return is_batch_first_ ? swap_axes(x, 0, 1) : x; }

  /// As [direction, gate * feature, input].
  Value weight(size_t position) const {
    const Value given = op_.of_rank(position, 3);
    if (!is_quantized_) return given;
    const auto parameter = [&](size_t at) {
      const Value x =
          op_[at].rank() == 1 ? along(op_[at], 0, 3) : insert_axis(op_.of_rank(at, 2), 1);
      return op_.broadcaster().fitted(x, given.shape());
    };
    const Value steps =
        convert(given, DType::I32) - convert(parameter(7 + (2 * position)), DType::I32);
    return swap_axes(convert(steps, DType::F32) * parameter(6 + (2 * position)), 1, 2);
  }

  /// One direction's part of an input.
  Value own(Value given, int64_t direction, const Shape& shape) const {
    const Value all = op_.broadcaster().with_shape(floating(given), joined({directions_}, shape));
    return remove_axes(slice(all, 0, direction, 1), {0});
  }

  Value initial(size_t position, int64_t direction) const {
    const Shape shape{directions_, x_.size(1), width_};
    if (!op_.optional(position)) return full(op_.graph(), {x_.dtype(), replaced(shape, 0, 1)}, 0);
    return slice(
        op_.broadcaster().with_shape(time_first(floating(op_.of_rank(position, 3))), shape), 0,
        direction, 1);
  }

  std::vector<Value> in_parts(Value x, const Ints& order) const {
    std::vector<Value> parts;
    for (const int64_t gate : order) parts.push_back(slice(x, 0, width_ * gate, width_));
    return parts;
  }

  std::vector<Value> weights_of(int64_t direction) const {
    const Expr rows = width_ * std::ssize(gates_);
    std::vector weights{own(weights_[0], direction, {rows, x_.size(2)}),
                        own(weights_[1], direction, {rows, width_})};
    if (op_.optional(3)) {
      const Value biases = own(op_[3], direction, {rows * 2});
      weights.insert(weights.end(), {slice(biases, 0, 0, rows), slice(biases, 0, rows, rows)});
    }
    for (Value& weight : weights) weight = concat(in_parts(weight, gates_), 0);
    return weights;
  }

  aten::CellVariation variation_of(int64_t direction) const {
    aten::CellVariation variation{.clip = op_.number("clip", 0)};
    const std::vector<Activation> all = activations_of(op_);
    const int64_t each = std::max<int64_t>(std::ssize(gates_) - 1, 1);
    require(all.empty() || std::ssize(all) >= each * directions_, "it has too few activations");
    if (!all.empty())
      variation.activations.assign(all.begin() + (direction * each),
                                   all.begin() + ((direction + 1) * each));
    if (cell_ == Cell::Lstm && op_.optional(7))
      variation.peepholes = in_parts(own(op_[7], direction, {width_ * 3}), {0, 2, 1});
    variation.resets_first = cell_ == Cell::Gru && !op_.flag("linear_before_reset");
    if (is_quantized_) variation.rounded = [this](Value x) { return through_8_bits(op_, x); };
    return variation;
  }

  const Operation& op_;
  /// Whether the weights are levels, and what they multiply is rounded to 8 bits.
  bool is_quantized_;
  std::array<Value, 2> weights_;
  Cell cell_;
  Ints gates_;
  bool is_batch_first_;
  std::string direction_;
  int64_t directions_;
  Expr width_;
  Value x_;
};

}  // namespace

void define_recurrent(Operators& operators) {
  operators.define(
      "LSTM", [](const Operation& op) { return Recurrence(op, Cell::Lstm, {0, 2, 3, 1}).run(); });
  operators.define("com.microsoft::DynamicQuantizeLSTM", [](const Operation& op) {
    return Recurrence(op, Cell::Lstm, {0, 2, 3, 1}, true).run();
  });
  operators.define("GRU",
                   [](const Operation& op) { return Recurrence(op, Cell::Gru, {1, 0, 2}).run(); });
  operators.define("RNN",
                   [](const Operation& op) { return Recurrence(op, Cell::Tanh, {0}).run(); });
}

}  // namespace afterglow::onnx
