#include "frontend/onnx/folding.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "base/error.h"
#include "graph/builders.h"
#include "graph/control_flow.h"
#include "interpreter/interpreter.h"

namespace afterglow::onnx {
namespace {

using namespace graph;

constexpr int64_t kMostFolded = 128;  // the pads of a tensor of the highest rank
constexpr size_t kMostJoined = 8;
constexpr int kMostDepth = 200;
constexpr int kMostAtoms = 200;
constexpr int kMostAtomsInType = 100;
/// float32 holds integers exactly up to twice this, and so rounds their quotients rightly.
constexpr int64_t kExactInFloat = int64_t{1} << 23;
constexpr int64_t kMostDenominator = 1024;

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Expr::is_constant); }
bool is_short(Value x) { return is_static(x.shape()) && always_le(numel(x.shape()), kMostFolded); }
bool holds_sizes(DType dtype) {
  return dtype == DType::I64 || dtype == DType::I32 || dtype == DType::Bool;
}

/// Minima and maxima share their operands, so a short chain of them can stand for a huge tree.
bool is_within(const Expr& size, int& atoms) {
  for (const Term& term : size.terms()) {
    for (const AtomRef& atom : term.factors) {
      --atoms;
      if (atoms < 0 || !is_within(atom->lhs, atoms) || !is_within(atom->rhs, atoms)) return false;
    }
  }
  return true;
}
bool is_simple(const Expr& size, int atoms = kMostAtoms) { return is_within(size, atoms); }

Index index_at(Value x, int64_t position) { return unflatten(position, x.shape()); }

using Place = std::pair<Value, int64_t>;

std::optional<Place> place_in(Value x, const Index& index) {
  if (!is_static(x.shape()) || !is_static(index)) return std::nullopt;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (always_lt(index[axis], 0) || always_le(x.size(axis), index[axis])) return std::nullopt;
  }
  return Place(x, flatten(index, x.shape()).value());
}

/// The element of an operand that broadcasts to this one of `x`.
Place broadcast_place(Value x, int64_t position, Value operand) {
  Index index = index_at(x, position);
  index.resize(operand.rank());
  for (int64_t axis = 0; axis < operand.rank(); ++axis) {
    if (operand.size(axis) == 1) index[axis] = 0;
  }
  return {operand, flatten(index, operand.shape()).value()};
}

/// Where a view or a concatenation has an element from.
std::optional<Place> source_of(Value x, int64_t position) {
  const Attributes& a = x->attributes;
  Index index = index_at(x, position);
  switch (x->op) {
    case Op::Reshape:
      if (!is_static(x.operand(0).shape())) return std::nullopt;
      return Place(x.operand(0), position);
    case Op::Broadcast: return broadcast_place(x, position, x.operand(0));
    case Op::Transpose: return place_in(x.operand(0), pick(index, inverse_permutation(a.axes)));
    case Op::Slice:
      for (int64_t axis = 0; axis < x.rank(); ++axis)
        index[axis] = a.starts[axis] + index[axis] * a.steps[axis];
      return place_in(x.operand(0), index);
    case Op::Concat:
      for (const Value part : x->operands) {
        if (always_lt(index[a.axes[0]], part.size(a.axes[0]))) return place_in(part, index);
        index[a.axes[0]] += -part.size(a.axes[0]);
      }
      [[fallthrough]];
    default: return std::nullopt;
  }
}

/// Limits the graph to the sizes for which float32 holds a fraction, or rounds it rightly.
void require_exact(Graph& graph, const Expr& numerator, int64_t denominator) {
  constexpr int kMostShift = 30;
  uint64_t factors = numerator.constant_term();  // of which a power of two changes no digit
  for (const Term& term : numerator.terms()) factors |= term.coefficient;
  const int shift = denominator == 1 ? std::min(std::countr_zero(factors), kMostShift) : 0;
  graph.add_condition(at_most(max(numerator, -numerator), kExactInFloat << shift));
}

Expr truth(const Expr& margin) { return indicator({margin}); }
Expr are_equal(const Expr& a, const Expr& b) { return truth(min(a - b, b - a)); }

/// The functions that take any integers to an expression.
std::optional<Expr> arithmetic(Fn fn, const Shape& in) {
  switch (fn) {
    case Fn::Neg: return -in[0];
    case Fn::Abs: return max(in[0], -in[0]);
    case Fn::Add: return in[0] + in[1];
    case Fn::Sub: return in[0] - in[1];
    case Fn::Mul: return in[0] * in[1];
    case Fn::Min: return min(in[0], in[1]);
    case Fn::Max: return max(in[0], in[1]);
    default: return std::nullopt;
  }
}

std::optional<Expr> of_integers(Fn fn, DType dtype, const Shape& in) {
  const auto on_bools = [&](const Expr& result) {
    return dtype == DType::Bool ? std::optional(result) : std::nullopt;
  };
  switch (fn) {
    case Fn::Div:
    case Fn::Rem: {
      if (!always_lt(0, in[1])) return std::nullopt;
      const Expr quotient = max(in[0], 0) / in[1] - max(-in[0], 0) / in[1];  // toward zero
      return fn == Fn::Div ? quotient : in[0] - quotient * in[1];
    }
    case Fn::Eq: return are_equal(in[0], in[1]);
    case Fn::Ne: return 1 - are_equal(in[0], in[1]);
    case Fn::Lt: return truth(in[1] - in[0] - 1);
    case Fn::Le: return truth(in[1] - in[0]);
    case Fn::Not: return on_bools(1 - in[0]);
    case Fn::And: return on_bools(min(in[0], in[1]));
    case Fn::Or: return on_bools(max(in[0], in[1]));
    case Fn::Select: return in[2] + in[0] * (in[1] - in[2]);
    default: return arithmetic(fn, in);
  }
}

}  // namespace

std::optional<Array> Folder::constant(Value x, int depth) {
  if (x.is(Op::Constant)) return x->data;
  if (const auto found = constants_.find(x); found != constants_.end()) return found->second;
  const Category kind = category(x->op);
  if (kind == Category::Source || kind == Category::Control || depth > kMostDepth ||
      !is_small(x.type()) || !is_static(sizes_in(x)) || !x->attributes.window.empty())
    return std::nullopt;
  std::vector<Array> operands;
  for (const Value operand : x->operands) {
    const std::optional<Array> known = constant(operand, depth + 1);
    if (!known) return constants_[x] = std::nullopt;
    operands.push_back(*known);
  }
  try {
    return constants_[x] = interpreter::evaluate(x, operands);
  } catch (const Error&) {
    return constants_[x] = std::nullopt;  // the call reports it
  }
}

Folder::Number Folder::element(Value x, int64_t position, int depth) {
  if (depth > kMostDepth) return std::nullopt;
  const Element key(x.operator->(), position);
  if (const auto found = elements_.find(key); found != elements_.end()) return found->second;
  Number number;
  try {
    number = compute(x, position, depth + 1);
  } catch (const Error&) {
    number.reset();  // it overflows, or is too complex
  }
  if (number && !is_simple(number->numerator)) number.reset();
  return elements_[key] = number;
}

Folder::Number Folder::compute(Value x, int64_t position, int depth) {
  if (const std::optional<Array> known = constant(x)) {
    const Scalar number =
        known->sliced(to_ints(index_at(x, position)), Ints(x.rank(), 1), Ints(x.rank(), 1)).item();
    if (!number.is_float()) return Fraction{number.to_int()};
    for (int64_t denominator = 1; denominator <= kMostDenominator; denominator *= 2) {
      const double scaled = number.to_double() * static_cast<double>(denominator);
      if (scaled == std::trunc(scaled) && std::abs(scaled) <= kExactInFloat)
        return Fraction{static_cast<int64_t>(scaled), denominator};
    }
    return std::nullopt;
  }
  const auto at = [&](const std::optional<Place>& place) {
    return place ? element(place->first, place->second, depth) : std::nullopt;
  };
  switch (x->op) {
    case Op::Iota: return Fraction{x->attributes.starts[0] + position};
    case Op::Map:
    case Op::Convert: return mapped(x, position, depth);
    case Op::Gather: {
      const Value first = x.operand(1);
      const Index own = index_at(x, position);
      const int64_t which = flatten(std::span(own).first(first.rank()), first.shape()).value();
      Index index;
      for (const Value along : trimmed(x->operands, 1, 0)) {
        const Number number = element(along, which, depth);
        if (!number) return std::nullopt;
        index.push_back(number->numerator);
      }
      return at(place_in(x.operand(0), joined(index, trimmed(own, first.rank(), 0))));
    }
    default: break;
  }
  if (!is_reduction(x)) return at(source_of(x, position));
  if (!holds_sizes(x.dtype()) || numel(x.shape()) != 1 || !is_short(x.operand(0)))
    return std::nullopt;
  std::optional<Expr> total;
  for (int64_t i = 0; i < numel(x.operand(0).shape()).value(); ++i) {
    const Number next = element(x.operand(0), i, depth);
    if (!next) return std::nullopt;
    total = total ? arithmetic(combiner(x->op), {*total, next->numerator}) : next->numerator;
  }
  return total ? Number(Fraction{*total}) : std::nullopt;
}

Folder::Number Folder::mapped(Value x, int64_t position, int depth) {
  const DType from = x->operands.back().dtype();
  const auto is_followed = [](DType t) {
    return holds_sizes(t) || t == DType::F32 || t == DType::F64;
  };
  if (!is_followed(from) || !is_followed(x.dtype())) return std::nullopt;
  std::vector<Fraction> in;
  int64_t common = 1;
  for (const Value operand : x->operands) {
    const Number number = element(operand, broadcast_place(x, position, operand).second, depth);
    if (!number) return std::nullopt;
    common = std::lcm(common, in.emplace_back(*number).denominator);
  }
  if (common > kExactInFloat) return std::nullopt;
  Shape numerators;
  for (const Fraction& one : in) numerators.push_back(one.numerator * (common / one.denominator));
  const Expr& first = numerators[0];

  const auto exact = [&](const Expr& numerator) {
    if (is_float(from)) require_exact(x.graph(), numerator, common);
  };
  const auto whole = [&](const Expr& rounded) {
    exact(first);
    return Fraction{rounded};
  };
  if (x.is(Op::Convert)) {
    if (is_float(x.dtype())) return in[0];
    if (x.dtype() == DType::Bool) return Fraction{1 - are_equal(first, 0)};
    return whole(common == 1 ? first : max(first, 0) / common - max(-first, 0) / common);
  }
  const Fn fn = x->attributes.fn;
  if (!is_float(from)) {
    const std::optional<Expr> result = of_integers(fn, from, numerators);
    return result ? Number(Fraction{*result}) : std::nullopt;
  }
  if (fn == Fn::Floor) return whole(first / common);
  if (fn == Fn::Ceil) return whole(ceil_div(first, common));
  if (std::ranges::any_of(in, &Fraction::is_rounded)) return std::nullopt;
  if (x.dtype() == DType::Bool) {  // TensorFlow's loops compare their counters as floats
    // Rounding keeps a number on its side of a small constant.
    if (!std::ranges::any_of(numerators, &Expr::is_constant))
      std::ranges::for_each(numerators, exact);
    const std::optional<Expr> result = of_integers(fn, from, numerators);
    return result ? Number(Fraction{*result}) : std::nullopt;
  }
  if (fn == Fn::Mul)
    return Fraction{in[0].numerator * in[1].numerator, in[0].denominator * in[1].denominator};
  if (fn == Fn::Div) {
    if (!numerators[1].is_constant() || !always_lt(0, numerators[1])) return std::nullopt;
    const int64_t divisor = numerators[1].value();
    return Fraction{first, divisor, !std::has_single_bit(static_cast<uint64_t>(divisor))};
  }
  const std::optional<Expr> result = arithmetic(fn, numerators);
  return result ? Number(Fraction{*result, common}) : std::nullopt;
}

// Symbols go to the data itself, so that what is computed from it stays related.
Expr Folder::bound_element(Value x, int64_t position, int depth) {
  if (const Number number = element(x, position, 0)) return number->numerator;
  const Element key(x.operator->(), position);
  if (const auto found = bindings_.sizes.find(key); found != bindings_.sizes.end())
    return found->second;
  const auto of = [&](const Place& place) {
    return bound_element(place.first, place.second, depth + 1);
  };
  std::optional<Expr> size;
  if (depth < kMostDepth && holds_sizes(x.dtype())) {
    if (const std::optional<Place> place = source_of(x, position)) {
      size = of(*place);
    } else if (x.is(Op::Convert) && x.dtype() != DType::Bool && holds_sizes(x.operand(0).dtype())) {
      size = of({x.operand(0), position});
    } else if (x.is(Op::Map) && arithmetic(x->attributes.fn, {0, 0})) {
      Shape operands;
      for (const Value operand : x->operands)
        operands.push_back(of(broadcast_place(x, position, operand)));
      size = arithmetic(x->attributes.fn, operands);
    }
  }
  if (!size || !is_simple(*size)) {
    size = bind_size(slice(reshape(x, {numel(x.shape())}), 0, position, 1), "size",
                     x.dtype() == DType::Bool ? Range{0, 1} : Range());
  }
  return bindings_.sizes[key] = *size;
}

// None if it also follows from anything larger.
std::vector<Value> Folder::small_inputs_behind(Value x) {
  constexpr size_t kMostNodes = 256;
  std::vector<Value> pending{x};
  std::unordered_set<Value> seen{x};
  std::vector<Value> inputs;
  while (!pending.empty()) {
    const Value node = pending.back();
    pending.pop_back();
    if (constant(node)) continue;
    // What a layer has computed is data, however small.
    const bool is_plumbing = node.is(Op::Concat) || (category(node->op) != Category::Anchor &&
                                                     category(node->op) != Category::Control);
    if (!is_plumbing || !is_short(node) || seen.size() > kMostNodes) return {};
    if (node.is(Op::Input)) inputs.push_back(node);
    for (const Value operand : node->operands) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return inputs;
}

void Folder::fix_inputs_of(Value x) {
  const std::vector<Value> inputs = small_inputs_behind(x);
  if (inputs.empty()) return;
  require<VaryingError>(!arguments_.empty(), "it needs the value of the input '{}'",
                        inputs[0]->name);
  std::erase_if(constants_, [](const auto& entry) { return !entry.second; });
  std::erase_if(elements_, [](const auto& entry) { return !entry.second; });
  for (const Value input : inputs) {
    const size_t position =
        std::ranges::find(x.graph().inputs(), input) - x.graph().inputs().begin();
    constants_[input] = fixed_inputs_[position] = Array(arguments_[position], nullptr).clone();
  }
}

Value Folder::folded(Value x) {
  if (x.is(Op::Constant) || !is_short(x) || (x.rank() > 1 && !holds_sizes(x.dtype()))) return x;
  if (const std::optional<Array> known = constant(x)) return x.graph().add_constant(*known);
  const std::optional<Shape> known = holds_sizes(x.dtype()) ? known_sizes(x) : std::nullopt;
  if (!known) return x;
  if (is_static(*known))
    return x.graph().add_constant(Array::from(x.dtype(), to_ints(x.shape()), to_ints(*known)));
  if (x.is(Op::Iota) || known->size() > kMostJoined) return x;
  std::vector<Value> parts;
  for (const Expr& size : *known)
    parts.push_back(with_rank(size_value(x.graph(), DType::I64, size), 1));
  return reshape(convert(concat(std::move(parts), 0), x.dtype()), x.shape());
}

Value Folder::with_short_sizes(Value x) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Expr size = x.size(axis);
    if (is_simple(size, kMostAtomsInType)) continue;
    auto& names = bindings_.names;
    auto found = std::ranges::find(names, size, &std::pair<Expr, Expr>::first);
    if (found == names.end()) {
      const Range range{std::max<int64_t>(size.range().low, 0), size.range().high};
      found = names.emplace(
          found, size,
          bind_size(size_value(x.graph(), DType::I64, size), "size", range, estimate(size)));
    }
    x = slice(x, axis, 0, found->second);
  }
  return x;
}

std::optional<Shape> Folder::known_sizes(Value x) {
  if (is_float(x.dtype()) || !is_static(x.shape()) || !is_small(x.type())) return std::nullopt;
  Shape all;
  for (int64_t i = 0; i < numel(x.shape()).value(); ++i) {
    const Number number = element(x, i, 0);
    if (!number) return std::nullopt;
    all.push_back(number->numerator);
  }
  return all;
}

Shape Folder::sizes(Value x) {
  require(!is_float(x.dtype()), "expected integers, got {}", long_name(x.dtype()));
  const int64_t count = numel(x.shape()).value();
  require<UnsupportedError>(is_small(x.type()), "a list of {} sizes is too long", count);
  if (fixes_all_ && !known_sizes(x)) fix_inputs_of(x);
  require<UnsupportedError>(count <= kMostFolded || known_sizes(x),
                            "a list of {} sizes from the data is too long", count);
  Shape all;
  for (int64_t i = 0; i < count; ++i) all.push_back(bound_element(x, i, 0));
  return all;
}

bool Folder::is_opaque(Value x) {
  x = below_reshapes(x);
  return x.is(Op::Input) || category(x->op) == Category::Control;
}

Shape Folder::limits(Value x) {
  if (x.dtype() != DType::I64 || !is_opaque(x)) return sizes(x);
  // A minimum would be worked out on the symbol, which cannot hold the number.
  return sizes(
      select(x > kBeyondAnySize, kBeyondAnySize, select(x < -kBeyondAnySize, -kBeyondAnySize, x)));
}

Shape Folder::shape(Value x) {
  if (!known_sizes(x)) fix_inputs_of(x);
  return sizes(x);
}

Value Folder::found_once(Value x, const std::function<Value()>& find) {
  if (!bindings_.searches.contains(x)) bindings_.searches.emplace(x, find());
  return bindings_.searches.at(x);
}

Array Folder::fixed(Value x) {
  if (x.is(Op::Deferred)) return contents(x);
  if (!constant(x)) fix_inputs_of(x);
  if (const std::optional<Array> known = constant(folded(x))) return *known;
  fail<VaryingError>("it needs a fixed value in place of one that is computed in each call");
}

}  // namespace afterglow::onnx
