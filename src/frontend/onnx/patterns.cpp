#include "frontend/onnx/patterns.h"

#include <cmath>
#include <numbers>
#include <ranges>

#include "frontend/aten/call.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace afterglow::onnx {
namespace {

using namespace graph;

Value from_library(std::string_view name, const std::vector<aten::NamedArgument>& arguments) {
  static constexpr aten::Dialect kDialect;
  return aten::Call(arguments[0].value.value().graph(), kDialect, {}).run(name, arguments).value();
}

std::optional<double> number_in(Value x) {
  const std::optional<Scalar> number = as_scalar(below_reshapes(x));
  return number ? std::optional(number->to_double()) : std::nullopt;
}

/// Exporters round constants to float32, and some to fewer digits.
bool is_about(Value x, double number) {
  const std::optional<double> own = number_in(x);
  return own && std::abs(*own - number) <= 1e-6 * std::abs(number);
}

/// The x of `fn(x, number)`, or null. Constants come last, as the importer puts them there.
Value without(Value node, Fn fn, double number) {
  const bool matches = node && node.is(fn) && is_about(node.operand(1), number) &&
                       node.operand(0).shape() == node.shape();
  return matches ? node.operand(0) : Value();
}

/// The x of a mean over its last axes, or null. `axes` gets how many those are.
Value averaged(Value node, int64_t& axes) {
  if (!node.is(Fn::Div) || !node.operand(0).is(Op::ReduceSum)) return {};
  const Ints& reduced = node.operand(0)->attributes.axes;
  const Value x = node.operand(0).operand(0);
  const Expr count = numel(pick(x.shape(), reduced));
  axes = std::ssize(reduced);
  const bool matches = axes > 0 && reduced == axis_range(x.rank() - axes, x.rank()) &&
                       count.is_constant() &&
                       number_in(node.operand(1)) == static_cast<double>(count.value());
  return matches ? x : Value();
}

/// x / sqrt(mean(x * x) + epsilon), or x times the inverse of that root. It is a layer norm if x is
/// something less its mean.
Value norm(Value node) {
  if (!node.is(Fn::Div) && !node.is(Fn::Mul)) return {};
  const Value x = node.operand(0);
  Value root = node.operand(1);
  if (node.is(Fn::Mul)) {
    if (!root.is(Fn::Div) || number_in(root.operand(0)) != 1) return {};
    root = root.operand(1);
  }
  if (!root.is(Fn::Sqrt) || !root.operand(0).is(Fn::Add) || x.shape() != node.shape()) return {};
  const std::optional<double> epsilon = number_in(root.operand(0).operand(1));
  int64_t axes = 0;
  const Value squares = averaged(root.operand(0).operand(0), axes);
  if (!epsilon || !squares || !squares.is(Fn::Mul) || squares->operands != std::vector{x, x})
    return {};

  const Shape shape = trimmed(x.shape(), x.rank() - axes, 0);
  const auto normalized = [&](std::string_view name, Value input) {
    return from_library(name,
                        {{"input", input},
                         {"normalized_shape", aten::Argument::List(shape.begin(), shape.end())},
                         {"eps", *epsilon}});
  };
  int64_t centred_axes = 0;
  if (x.is(Fn::Sub) && averaged(x.operand(1), centred_axes) == x.operand(0) && centred_axes == axes)
    return normalized("aten::layer_norm", x.operand(0));
  return node.is(Fn::Div) ? normalized("aten::rms_norm", x) : Value();
}

/// x * 0.5 * (1 + erf(x / sqrt(2))), with its three factors in any order.
Value match_gelu(Value node) {
  if (!node.is(Fn::Mul)) return {};
  for (const size_t inner : {0, 1}) {
    const Value pair = node.operand(inner);
    if (!pair.is(Fn::Mul)) continue;
    std::vector factors = joined(pair->operands, {node.operand(1 - inner)});
    if (std::erase_if(factors, [](Value factor) { return is_about(factor, 0.5); }) != 1) continue;
    for (const size_t first : {0, 1}) {
      const Value x = factors[first];
      const Value erf = without(factors[1 - first], Fn::Add, 1);
      if (!erf || !erf.is(Fn::Erf) || x.shape() != node.shape()) continue;
      if (without(erf.operand(0), Fn::Div, std::numbers::sqrt2) == x)
        return from_library("aten::gelu", {{"self", x}});
    }
  }
  return {};
}

/// concat(-x[half:], x[:half]) along the last axis, as a view and signs, so that it is never
/// stored.
Value rotated_halves(Value node) {
  if (!node.is(Op::Concat) || node->operands.size() != 2 || !is_float(node.dtype()) ||
      node->attributes.axes[0] != node.rank() - 1 || !node.operand(0).is(Fn::Neg))
    return {};
  const Value high = node.operand(0).operand(0);
  const Value low = node.operand(1);
  if (!high.is(Op::Slice) || !low.is(Op::Slice) || high.operand(0) != low.operand(0)) return {};
  const Value x = low.operand(0);
  const Expr& half = low.size(-1);
  const int64_t last = x.rank() - 1;
  const Attributes first{
      .shape = low.shape(), .starts = Index(x.rank()), .steps = Ints(x.rank(), 1)};
  Attributes second = first;
  second.starts[last] = half;
  if (x.shape() != node.shape() || low->attributes != first || high->attributes != second)
    return {};
  const Value halves = reshape(x, joined(trimmed(x.shape(), 0, 1), {2, half}));
  const Value signs = x.graph().add_constant(Array::from<double>(x.dtype(), {2, 1}, {-1, 1}));
  return reshape(slice(halves, last, 1, 2, -1) * signs, x.shape());
}

/// log(sum(exp(x - max(x)))). The largest term is 1, and adding it last keeps the logarithm of a
/// probability near 1 from becoming 0.
Value log_of_shifted_sum(Value node) {
  if (!node.is(Fn::Log) || !node.operand(0).is(Op::ReduceSum) ||
      !node.operand(0).operand(0).is(Fn::Exp))
    return {};
  const Ints& axes = node.operand(0)->attributes.axes;
  const Value terms = node.operand(0).operand(0);
  const Value shifted = terms.operand(0);
  if (!shifted.is(Fn::Sub)) return {};
  const Value largest = shifted.operand(1);
  if (!largest.is(Op::ReduceMax) || largest.operand(0) != shifted.operand(0) ||
      largest->attributes.axes != axes)
    return {};
  const Value is_largest = equal(shifted, 0);
  const Value ties = sum(convert(is_largest, node.dtype()), axes) - 1;
  return map(Fn::Log1p, {sum(select(is_largest, 0, terms), axes) + ties});
}

bool comes_from_product(Value scores) {
  while ((scores.is(Fn::Mul) || scores.is(Fn::Div) || scores.is(Op::Reshape)) && scores->uses == 1)
    scores = scores.operand(0);
  return scores.is(Op::MatMul) && scores->uses == 1;
}

/// Before a softmax, a mask that is added first or that selects becomes one that is added last.
Value masked_scores(Value node) {
  constexpr double kDrownsAnyScore = -1e30;
  if (!node.is(Op::Softmax)) return {};
  const Value top = node.operand(0);
  if (top.is(Fn::Add) && top.operand(1).shape() == top.shape() &&
      comes_from_product(top.operand(1)) && !comes_from_product(top.operand(0)))
    return with_operands(node, {top.operand(1) + top.operand(0)});
  if (!top.is(Fn::Select)) return {};
  for (const size_t kept : {1, 2}) {
    const Value scores = top.operand(kept);
    const std::optional<double> fill = number_in(top.operand(3 - kept));
    if (!fill || !(*fill <= kDrownsAnyScore) || scores.shape() != top.shape() ||
        !comes_from_product(scores))
      continue;
    const Value zero = scalar_like(scores, 0);
    const Value mask = top.operand(0);
    return with_operands(
        node, {scores + (kept == 1 ? select(mask, zero, *fill) : select(mask, *fill, zero))});
  }
  return {};
}

/// The factor of x * factor, also under views, and those views of x.
std::optional<std::pair<Value, double>> unscaled(Value x) {
  if (x->uses != 1) return std::nullopt;
  if (is_view(x)) {
    const auto below = unscaled(x.operand(0));
    if (!below) return std::nullopt;
    return std::pair(with_operands(x, {below->first}), below->second);
  }
  const std::optional<double> factor = x.is(Fn::Mul) ? number_in(x.operand(1)) : std::nullopt;
  if (!factor || x.operand(0).shape() != x.shape()) return std::nullopt;
  return std::pair(x.operand(0), *factor);
}

/// PyTorch's exporters scale the queries and the keys, each by the root of the scale.
Value scaled_once(Value node) {
  if (!node.is(Op::MatMul) || !is_float(node.dtype())) return {};
  const auto query = unscaled(node.operand(0));
  const auto key = query ? unscaled(node.operand(1)) : std::nullopt;
  if (!key || query->second != key->second || key->second < 0x1p-8 || key->second > 1) return {};
  return matmul(query->first, key->first) * (key->second * key->second);
}

/// PyTorch's exporters spell "a query without keys gives zeros" as where(isnan(p), 0, p).
Value zeros_for_no_keys(Value node) {
  if (!node.is(Op::MatMul) || !node.operand(0).is(Fn::Select)) return {};
  const Value guard = node.operand(0);
  const Value weights = guard.operand(2);
  const Value test = guard.operand(0);
  if (!weights.is(Op::Softmax) || number_in(guard.operand(1)) != 0 || !test.is(Fn::Ne) ||
      test->operands != std::vector{weights, weights} || weights->uses != 3 || guard->uses != 1 ||
      test->uses != 1 || guard.shape() != weights.shape())
    return {};
  return passes::as_attention(node, weights, 0);
}

}  // namespace

void skip_float16_between_operators(Graph& graph, const std::unordered_set<Value>& casts) {
  graph.rewrite([&](Value node) -> Value {
    if (!node.is(Op::Convert) || node.dtype() != DType::F32) return {};
    std::vector<Value> views;
    Value x = node.operand(0);
    for (; is_view(x); x = x.operand(0)) views.push_back(x);
    if (x.dtype() != DType::F16 || !x.is(Op::Convert) || x.operand(0).dtype() != DType::F32 ||
        casts.contains(x))
      return {};
    x = x.operand(0);
    for (const Value view : views | std::views::reverse) x = with_operands(view, {x});
    return x;
  });
}

void recognize_patterns(Graph& graph) {
  passes::eliminate_dead_code(graph);
  passes::simplify(graph);
  passes::fold_constants(graph);
  passes::eliminate_common_subexpressions(graph);
  passes::apply_rules(graph, {norm, match_gelu, log_of_shifted_sum, rotated_halves, scaled_once,
                              masked_scores, zeros_for_no_keys});
}

}  // namespace afterglow::onnx
