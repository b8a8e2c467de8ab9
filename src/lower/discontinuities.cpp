// Walks back from each discontinuous function for as long as values can be exact.
#include "lower/discontinuities.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "graph/builders.h"
#include "interpreter/primitives.h"
#include "quantize/conversions.h"

namespace afterglow::lower {
namespace {

using namespace graph;
using namespace quantize;

/// What lies ahead of a value. Each shows through more operations than the one before.
enum class Hazard : uint8_t {
  None,
  Pole,      // at 0
  Equality,  // with any number
  Step,      // at any number
};

std::optional<double> number_in(Value value) {
  const std::optional<Scalar> number = as_scalar(value);
  return number ? std::optional(number->to_double()) : std::nullopt;
}

/// What `value` is where `x` is `at`, if a few elementwise functions say so.
std::optional<double> value_at(Value value, Value x, double at, int depth = 0) {
  constexpr int kMostDepth = 8;
  if (value == x) return at;
  if (!value.is(Op::Map)) return number_in(value);
  if (depth == kMostDepth || !is_float(value->operands.back().dtype())) return std::nullopt;
  std::array<double, 3> operands{};
  bool are_known = true;
  for (size_t i = 0; i < value->operands.size(); ++i) {
    const std::optional<double> operand = value_at(value.operand(i), x, at, depth + 1);
    if (value.is(Fn::Mul) && operand == 0) return 0;
    are_known = are_known && operand;
    operands.at(i) = operand.value_or(0);
  }
  if (!are_known) return std::nullopt;
  return interpreter::apply(value->attributes.fn, DType::F64, operands[0], operands[1],
                            operands[2]);
}

/// Whether a select's branches meet at its threshold, as those of a leaky ReLU do.
bool is_seamless(Value select) {
  constexpr double kMostGap = 1e-6;
  const Value test = select.operand(0);
  if (!test.is(Fn::Lt) && !test.is(Fn::Le)) return false;
  const size_t side = number_in(test.operand(0)) ? 0 : 1;
  const std::optional<double> threshold = number_in(test.operand(side));
  if (!threshold) return false;
  const auto first = value_at(select.operand(1), test.operand(1 - side), *threshold);
  const auto second = value_at(select.operand(2), test.operand(1 - side), *threshold);
  return first && second && std::abs(*first - *second) <= kMostGap;
}

bool tests_for_nan_or_infinity(Value test) {
  return test.operand(0) == test.operand(1) || std::ranges::any_of(test->operands, [](Value x) {
           return std::isinf(number_in(x).value_or(0));
         });
}

/// Rounding to the nearest level of a range is meant to be approximate.
bool quantizes(Value node) {
  return node.is(Fn::Round) && node.operand(0).is(Fn::Min) &&
         node.operand(0).operand(0).is(Fn::Max);
}

/// What the node itself does to an operand.
Hazard hazard_of(Value node, size_t position) {
  if (node.is(Op::ArgSort)) return Hazard::Step;
  if (node.is(Op::Convert))
    return is_float(node.dtype()) || quantizes(node.operand(0)) ? Hazard::None : Hazard::Step;
  if (!node.is(Op::Map)) return Hazard::None;
  switch (node->attributes.fn) {
    case Fn::Eq:
    case Fn::Ne: return tests_for_nan_or_infinity(node) ? Hazard::None : Hazard::Equality;
    case Fn::Lt:
    case Fn::Le: return tests_for_nan_or_infinity(node) ? Hazard::None : Hazard::Step;
    case Fn::Round: return quantizes(node) ? Hazard::None : Hazard::Step;
    case Fn::Floor:
    case Fn::Ceil:
    case Fn::Trunc:
    case Fn::Rem: return Hazard::Step;
    case Fn::Div:
    case Fn::CopySign: return position == 1 ? Hazard::Pole : Hazard::None;
    case Fn::Pow: return position == 0 ? Hazard::Pole : Hazard::None;
    case Fn::Sqrt:
    case Fn::Log:
    case Fn::Log2:
    case Fn::Log10:
    case Fn::Atan2: return Hazard::Pole;
    default: return Hazard::None;
  }
}

bool is_bias(Value x) { return x->known != Known::WhenCalled && numel(x.shape()) != 1; }

/// Whether the result stays clear of 0 where an operand is 0. An epsilon is too small for that.
bool leaves_zero(Value node) {
  constexpr double kLeastDistance = 0.1;
  if (node.is(Op::ReduceSum) || node.is(Op::ReduceMax) || node.is(Op::ReduceMin)) return true;
  if (!node.is(Fn::Add) && !node.is(Fn::Max)) return false;
  return std::ranges::any_of(node->operands, [&](Value x) {
    return number_in(x).value_or(0) >= kLeastDistance || (node.is(Fn::Add) && is_bias(x));
  });
}

/// Whether a hazard ahead of the node is one for its operands too.
bool shows_through(Value node, Hazard hazard) {
  if (node.is(Op::Attention)) return false;
  if (node.is(Fn::Exp) || node.is(Op::Softmax)) return hazard == Hazard::Step;
  return hazard != Hazard::Pole || !leaves_zero(node);
}

}  // namespace

std::unordered_set<Value> ahead_of_discontinuities(const Graph& graph) {
  std::unordered_map<Value, Hazard> hazards;
  std::unordered_map<Value, int64_t> seamless_uses;
  // A product with a bias is a learned layer, which has no exact results to pass on. So a network
  // that ends in a threshold or an argmax is affected in its last layer only.
  std::unordered_set<Value> layers;
  std::unordered_set<Value> found;
  const std::vector<Value> nodes = graph.nodes();
  for (const Value node : nodes | std::views::reverse) {
    if (node.is(Fn::Select) && is_seamless(node)) ++seamless_uses[node.operand(0)];
    if (node.is(Fn::Add) && is_bias(node.operand(1))) {
      if (const Value x = below_views(node.operand(0)); is_product(x)) layers.insert(x);
    }
    // What lies ahead in the next iteration has not been seen yet, so a loop's end fears the worst.
    const Hazard ahead = node.is(Op::EndLoop) ? Hazard::Step : hazards[node];
    if (ahead != Hazard::None) found.insert(node);
    if (seamless_uses[node] == node->uses && !node.is(Op::EndLoop)) continue;
    const bool passes_on = !layers.contains(node) && shows_through(node, ahead);
    for (size_t position = 0; position < node->operands.size(); ++position) {
      if (!is_float(node.operand(position).dtype())) continue;
      Hazard& hazard = hazards[node.operand(position)];
      hazard = std::max({hazard, hazard_of(node, position), passes_on ? ahead : Hazard::None});
    }
  }
  return found;
}

}  // namespace afterglow::lower
