#include "frontend/onnx/broadcasting.h"

#include <algorithm>

#include "frontend/aten/conditions.h"
#include "graph/builders.h"

namespace afterglow::onnx {

using namespace graph;

namespace {

size_t atoms_in(const Expr& size) {
  size_t count = 0;
  for (const Term& term : size.terms()) {
    for (const AtomRef& atom : term.factors) count += 1 + atoms_in(atom->lhs) + atoms_in(atom->rhs);
  }
  return count;
}

bool may_be_one(const Expr& size) { return !always_lt(1, size) && !always_lt(size, 1); }

Condition neither_stretches(const Expr& a, const Expr& b) {
  return same(a, b) | (different(a, 1) & different(b, 1));
}

/// Where all symbols have one value that is not special.
int64_t at_ordinary_sizes(const Expr& size) {
  static constexpr int64_t kOrdinary = 192;
  return size.evaluate([](const Atom& symbol) {
    return std::clamp(kOrdinary, symbol.range.low, symbol.range.high);
  });
}

}  // namespace

bool Broadcaster::is_from_inputs(const Expr& size) const {
  return std::ranges::all_of(size.symbols(), [&](const Expr& symbol) {
    return std::ranges::any_of(graph_->inputs(), [&](Value input) {
      return std::ranges::count(input.shape(), symbol) > 0;
    });
  });
}

// A call that belies an assumption on its inputs' sizes gets another graph. For sizes from the data
// it would be too late for that, so unrelated ones broadcast in full, by a gather.
bool Broadcaster::may_stretch(const Expr& size, const Expr& other) const {
  if (size == other || !may_be_one(size)) return false;
  if (never_holds(same(size, other))) return true;
  if (at_ordinary_sizes(size) == 1 && at_ordinary_sizes(other) != 1) return true;
  return !(is_from_inputs(size) && is_from_inputs(other)) && size.symbols() != other.symbols();
}

bool Broadcaster::seem_equal(const Expr& a, const Expr& b) const {
  return a == b || (is_from_inputs(a) && is_from_inputs(b) && !never_holds(same(a, b)) &&
                    at_ordinary_sizes(a) == at_ordinary_sizes(b));
}

void Broadcaster::prefer(const Condition& assumption) {
  if (always_holds(assumption) || never_holds(assumption) || !is_from_inputs(assumption.margin) ||
      std::ranges::count(preferred_, assumption.margin, &Condition::margin) > 0)
    return;
  if (!is_from_inputs(if_running(graph_->open_loop(), assumption).margin))
    preferred_.push_back(assumption);
}

Expr Broadcaster::same_size(const Expr& a, const Expr& b) {
  if (a == b) return a;
  aten::require_sizes(*graph_, same(a, b), "the sizes {} and {} differ", a, b);
  if (a.as_symbol() != nullptr && b.as_symbol() != nullptr && is_from_inputs(a * b) &&
      !graph_->open_loop())
    merged_.emplace_back(a, b);
  return std::pair(atoms_in(a), a.age()) <= std::pair(atoms_in(b), b.age()) ? a : b;
}

Value Broadcaster::with_size(Value x, int64_t axis, const Expr& size) {
  same_size(x.size(axis), size);
  return slice(x, axis, 0, size);
}

Value Broadcaster::with_shape(Value x, const Shape& shape) {
  require(x.rank() == std::ssize(shape), "expected shape {}, got {}", shape, x.shape());
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = with_size(x, axis, shape[axis]);
  return x;
}

Shape Broadcaster::common_shape(Shape a, const Shape& b) {
  if (a.size() < b.size()) return common_shape(b, a);
  const Shape given = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Expr& size = a[a.size() - b.size() + i];
    if (b[i] == 1 || size == b[i]) continue;
    require(size == 1 || !size.is_constant() || !b[i].is_constant(),
            "shapes {} and {} do not broadcast", given, b);
    const auto [own, other] = std::pair(may_stretch(size, b[i]), may_stretch(b[i], size));
    if (size == 1 || (own && !other)) {
      size = b[i];
    } else if (own) {
      size = max(size, b[i]) * indicator(at_least(min(size, b[i]), 1));
    } else if (!other) {
      prefer(neither_stretches(size, b[i]));
      size = same_size(size, b[i]);
    }
  }
  return a;
}

Value Broadcaster::fitted(Value x, const Shape& shape) {
  require(x.rank() <= std::ssize(shape), "shape {} does not broadcast to {}", x.shape(), shape);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Expr own = x.size(axis);
    const Expr& size = shape[shape.size() - x.rank() + axis];
    if (own == 1 || own == size) continue;
    if (!may_stretch(own, size)) {
      prefer(neither_stretches(own, size));
      x = with_size(x, axis, size);
      continue;
    }
    aten::require_sizes(*graph_, same(own, size) | same(own, 1), "the sizes do not broadcast");
    x = take(x, axis, minimum(iota(*graph_, size), size_value(*graph_, DType::I64, own - 1)));
  }
  return x;
}

std::vector<Value> Broadcaster::aligned(std::vector<Value> values) {
  Shape shape;
  for (const Value x : values) shape = common_shape(std::move(shape), x.shape());
  for (Value& x : values) x = fitted(x, shape);
  return values;
}

}  // namespace afterglow::onnx
