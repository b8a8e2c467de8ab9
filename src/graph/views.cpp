#include "graph/views.h"

#include "base/error.h"
#include "graph/updates.h"

namespace afterglow::graph {
namespace {

/// Works group by group, so that an axis which the reshape leaves alone needs no simplifying.
Index reshape_index(const Index& index, const Shape& from, const Shape& to) {
  Index result(to.size());
  for (const ReshapeGroup& group : reshape_groups(from, to)) {
    const Expr offset = flatten(pick(index, group.from), pick(from, group.from));
    const Index part = unflatten(offset, pick(to, group.to));
    for (size_t i = 0; i < part.size(); ++i) result[group.to[i]] = part[i];
  }
  return result;
}

}  // namespace

Index operand_index(Value view, const Index& index) {
  const Attributes& attributes = view->attributes;
  switch (view->op) {
    case Op::Reshape: return reshape_index(index, view.shape(), view.operand(0).shape());
    case Op::Transpose: return pick(index, inverse_permutation(attributes.axes));
    case Op::Broadcast: return broadcast_index(index, view.operand(0).shape());
    case Op::Slice: return index_in_whole(attributes, index);
    default: unreachable("only a view maps indices");
  }
}

Index result_index(Value view, const Index& index) {
  if (view.is(Op::Transpose)) return pick(index, view->attributes.axes);
  ensure(view.is(Op::Reshape), "the view has an inverse");
  return reshape_index(index, view.operand(0).shape(), view.shape());
}

Index broadcast_index(const Index& index, const Shape& shape) {
  Index result(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) result[axis] = index[axis];
  }
  return result;
}

}  // namespace afterglow::graph
