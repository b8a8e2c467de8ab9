#include "frontend/aten/conditions.h"

#include "graph/builders.h"
#include "graph/control_flow.h"

namespace afterglow::aten {

using namespace graph;

namespace {

/// `shape`, with each size that `other` divides rounded down to a multiple of the divisor.
Shape rounded_for(Shape shape, const Shape& other) {
  const Expr elements = numel(other);
  for (const Term& term : elements.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (factor->kind != Atom::Kind::FloorDiv) continue;
      for (Expr& size : shape) {
        if (size == factor->lhs) size = Expr(factor) * factor->rhs;
      }
    }
  }
  return shape;
}

}  // namespace

void require_data(Value holds, std::string_view problem) {
  const Value failures = sum(convert(~holds, DType::I64), axis_range(0, holds.rank()));
  require_sizes(holds.graph(), at_most(bind_size(failures, "failures", {.low = 0}), 0), "{}",
                problem);
}

Value conformed(Value x, const Shape& shape) {
  require(x.rank() == std::ssize(shape), "expected shape {}, got {}", shape, x.shape());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    require_sizes(x.graph(), same(x.size(axis), shape[axis]), "sizes do not match");
    x = slice(x, axis, 0, shape[axis]);
  }
  return x;
}

Value checked_reshape(Value x, const Shape& shape) {
  const Expr elements = numel(x.shape());
  if (elements == numel(shape)) return reshape(x, shape);
  require_sizes(x.graph(), same(elements, numel(shape)), "shape {} is invalid for input of size {}",
                shape, elements);
  // Going by axes keeps indices free of divisions, which going through a vector does not.
  const Shape from = rounded_for(x.shape(), shape);
  const Shape to = rounded_for(shape, x.shape());
  if (numel(from) == numel(to)) return conformed(reshape(conformed(x, from), to), shape);
  return reshape(conformed(reshape(x, {elements}), {numel(shape)}), shape);
}

}  // namespace afterglow::aten
