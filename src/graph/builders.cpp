#include "graph/builders.h"

#include <algorithm>

#include "base/error.h"

namespace afterglow::graph {

Value scalar(Graph& graph, DType dtype, Scalar value) {
  return graph.add_constant(Array::scalar(dtype, value));
}

Value full(Graph& graph, const TensorType& type, Scalar value) {
  return broadcast(scalar(graph, type.dtype, value), type.shape);
}

std::optional<Scalar> as_scalar(Value value) {
  if (!value.is(Op::Constant) || value->data.numel() != 1) return std::nullopt;
  return value->data.item();
}

Value iota(Graph& graph, const Expr& length, const Expr& start) {
  return graph.add(Op::Iota, {}, {.shape = {length}, .starts = {start}});
}

Value coordinates(Graph& graph, const Shape& shape, int64_t axis) {
  return reshape(iota(graph, shape[axis]), replaced(Shape(shape.size(), 1), axis, shape[axis]));
}

Value size_value(Graph& graph, DType dtype, const Expr& size) {
  if (size.is_constant()) return scalar(graph, dtype, size.value());
  return convert(reshape(iota(graph, 1, size), {}), dtype);
}

Value real_value(Graph& graph, const Real& real) {
  if (const std::optional<double> number = real.number()) return scalar(graph, DType::F64, *number);
  if (const Expr* integer = real.integer()) return size_value(graph, DType::F64, *integer);
  std::vector<Operand> operands;
  for (const Real& operand : real.operands()) operands.emplace_back(real_value(graph, operand));
  return map(real.fn(), operands);
}

Value map(Fn fn, const std::vector<Operand>& operands) {
  Value typical;  // the last, because a select's first is its condition
  int64_t rank = 0;
  for (const Operand& operand : operands) {
    if (!operand.value) continue;
    typical = operand.value;
    rank = std::max(rank, typical.rank());
  }
  ensure(static_cast<bool>(typical), "an operand is a value");
  std::vector<Value> values;
  for (const Operand& operand : operands) {
    const Value value = operand.value ? operand.value : scalar_like(typical, operand.number);
    values.push_back(value.rank() == 0 ? value : with_rank(value, rank));
  }
  return typical.graph().add(Op::Map, std::move(values), {.fn = fn});
}

Value convert(Value x, DType dtype) {
  return x.dtype() == dtype ? x : x.graph().add(Op::Convert, {x}, {.dtype = dtype});
}

Value reshape(Value x, Shape shape) {
  return x.shape() == shape ? x : x.graph().add(Op::Reshape, {x}, {.shape = std::move(shape)});
}

Value below_reshapes(Value x) {
  while (x.is(Op::Reshape)) x = x.operand(0);
  return x;
}

Value with_rank(Value x, int64_t rank) {
  require(x.rank() <= rank, "{} has more than {} dimensions", x.type(), rank);
  return reshape(x, joined(Shape(rank - x.rank(), 1), x.shape()));
}

Value insert_axis(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, std::move(shape));
}

Value remove_axes(Value x, const Ints& axes) {
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.size(axis));
  }
  return reshape(x, std::move(shape));
}

Value transpose(Value x, Ints permutation) {
  if (permutation == axis_range(0, x.rank())) return x;
  return x.graph().add(Op::Transpose, {x}, {.axes = std::move(permutation)});
}

Value swap_axes(Value x, int64_t a, int64_t b) {
  Ints permutation = axis_range(0, x.rank());
  std::swap(permutation.at(a), permutation.at(b));
  return transpose(x, std::move(permutation));
}

Value move_axis(Value x, int64_t from, int64_t to) {
  Ints permutation = axis_range(0, x.rank());
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return transpose(x, std::move(permutation));
}

Value broadcast(Value x, Shape shape) {
  x = with_rank(x, std::ssize(shape));
  return x.shape() == shape ? x : x.graph().add(Op::Broadcast, {x}, {.shape = std::move(shape)});
}

Value slice(Value x, int64_t axis, const Expr& start, const Expr& length, int64_t step) {
  if (length == 1) step = 1;
  if (start == 0 && length == x.size(axis) && step == 1) return x;
  return x.graph().add(Op::Slice, {x},
                       {.shape = replaced(x.shape(), axis, length),
                        .starts = replaced(Index(x.rank()), axis, start),
                        .steps = replaced(Ints(x.rank(), 1), axis, step)});
}

Value pad(Value x, const Shape& before, const Shape& after, Scalar fill) {
  Shape shape = x.shape();
  for (int64_t axis = 0; axis < x.rank(); ++axis) shape[axis] += before.at(axis) + after.at(axis);
  if (shape == x.shape()) return x;
  return x.graph().add(Op::Pad, {x, scalar_like(x, fill)}, {.shape = shape, .starts = before});
}

Value padded_to(Value x, int64_t axis, int64_t multiple) {
  const Shape none(x.rank());
  return pad(x, none, replaced(none, axis, round_up(x.size(axis), multiple) - x.size(axis)));
}

Value concat(std::vector<Value> parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  Graph& graph = parts.at(0).graph();
  return graph.add(Op::Concat, std::move(parts), {.axes = {axis}});
}

static std::vector<Value> as_indices(std::vector<Value> indices) {
  Shape shape;
  for (const Value index : indices) shape = broadcast_shapes(shape, index.shape());
  for (Value& index : indices) index = broadcast(convert(index, DType::I64), shape);
  return indices;
}

Value gather(Value data, const std::vector<Value>& indices) {
  return data.graph().add(Op::Gather, joined({data}, as_indices(indices)));
}

Value update(Value data, int64_t axis, const Expr& start, Value part, int64_t step) {
  if (part.size(axis) == 1) step = 1;
  if (start == 0 && part.type() == data.type() && step == 1) return part;
  return data.graph().add(Op::Update, {data, part},
                          {.shape = replaced(data.shape(), axis, part.size(axis)),
                           .starts = replaced(Index(data.rank()), axis, start),
                           .steps = replaced(Ints(data.rank(), 1), axis, step)});
}

Value scatter(Op op, Value data, const std::vector<Value>& indices, Value updates) {
  const std::vector<Value> positions = as_indices(indices);
  updates = broadcast(
      updates, joined(positions.at(0).shape(), trimmed(data.shape(), std::ssize(indices), 0)));
  return data.graph().add(op, joined({data, updates}, positions));
}

Value take(Value data, int64_t axis, Value index) {
  const Value picked = gather(move_axis(data, axis, 0), {index});
  const int64_t added = index.rank();
  return transpose(picked, joined(joined(axis_range(added, added + axis), axis_range(0, added)),
                                  axis_range(added + axis, picked.rank())));
}

Value along_axis(Op op, Value x, int64_t axis) {
  const int64_t last = x.rank() - 1;
  return move_axis(x.graph().add(op, {move_axis(x, axis, last)}), last, axis);
}

Value reduce(Op op, Value x, Ints axes) {
  std::ranges::sort(axes);
  return x.graph().add(op, {x}, {.axes = std::move(axes)});
}

Value mean(Value x, const Ints& axes) {
  return sum(x, axes) / size_value(x.graph(), x.dtype(), numel(pick(x.shape(), axes)));
}

Value matmul(Value a, Value b) {
  const int64_t rank = std::max(a.rank(), b.rank());
  return a.graph().add(Op::MatMul, {with_rank(a, rank), with_rank(b, rank)});
}

Value with_operands(Value node, std::vector<Value> operands) {
  return node.graph().add(node->op, std::move(operands), node->attributes);
}

}  // namespace afterglow::graph
