// Functions that add primitives to a graph, so that building one reads like the maths.
// A view or conversion that changes nothing returns its operand.
#pragma once

#include <concepts>
#include <optional>
#include <vector>

#include "base/operand.h"
#include "base/real.h"
#include "graph/graph.h"

namespace afterglow::graph {

/// A constant of rank 0.
Value scalar(Graph& graph, DType dtype, Scalar value);
inline Value scalar_like(Value like, Scalar value) {
  return scalar(like.graph(), like.dtype(), value);
}
Value full(Graph& graph, const TensorType& type, Scalar value);
/// The value of a constant that has one element.
std::optional<Scalar> as_scalar(Value value);

Value iota(Graph& graph, const Expr& length, const Expr& start = 0);
/// The coordinates along one axis of `shape`, with size 1 in the others.
Value coordinates(Graph& graph, const Shape& shape, int64_t axis);
/// A size as a tensor of rank 0.
Value size_value(Graph& graph, DType dtype, const Expr& size);
/// A formula of sizes as a float64 tensor of rank 0.
Value real_value(Graph& graph, const Real& real);

using Operand = OperandOf<Value>;

/// Applies `fn` with NumPy's broadcasting.
Value map(Fn fn, const std::vector<Operand>& operands);
Value convert(Value x, DType dtype);

inline Value operator-(Value x) { return map(Fn::Neg, {x}); }
inline Value operator~(Value x) { return map(Fn::Not, {x}); }
inline Value operator+(Operand a, Operand b) { return map(Fn::Add, {a, b}); }
inline Value operator-(Operand a, Operand b) { return map(Fn::Sub, {a, b}); }
inline Value operator*(Operand a, Operand b) { return map(Fn::Mul, {a, b}); }
inline Value operator/(Operand a, Operand b) { return map(Fn::Div, {a, b}); }
inline Value operator&(Operand a, Operand b) { return map(Fn::And, {a, b}); }
inline Value operator|(Operand a, Operand b) { return map(Fn::Or, {a, b}); }
inline Value operator<(Operand a, Operand b) { return map(Fn::Lt, {a, b}); }
inline Value operator<=(Operand a, Operand b) { return map(Fn::Le, {a, b}); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
inline Value equal(Operand a, Operand b) { return map(Fn::Eq, {a, b}); }
inline Value not_equal(Operand a, Operand b) { return map(Fn::Ne, {a, b}); }
inline Value is_nan(Value x) { return not_equal(x, x); }
inline Value minimum(Operand a, Operand b) { return map(Fn::Min, {a, b}); }
inline Value maximum(Operand a, Operand b) { return map(Fn::Max, {a, b}); }
inline Value clamp(Value x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
inline Value select(Value condition, Operand a, Operand b) {
  return map(Fn::Select, {condition, a, b});
}
inline Value abs(Value x) { return map(Fn::Abs, {x}); }
inline Value floor(Value x) { return map(Fn::Floor, {x}); }
inline Value sqrt(Value x) { return map(Fn::Sqrt, {x}); }
inline Value exp(Value x) { return map(Fn::Exp, {x}); }
inline Value log(Value x) { return map(Fn::Log, {x}); }
inline Value tanh(Value x) { return map(Fn::Tanh, {x}); }

Value reshape(Value x, Shape shape);
/// The first node down a chain of reshapes, which has the same elements in the same order.
Value below_reshapes(Value x);
/// Adds leading axes of size 1.
Value with_rank(Value x, int64_t rank);
Value insert_axis(Value x, int64_t axis);
/// Removes axes of size 1.
Value remove_axes(Value x, const Ints& axes);
Value transpose(Value x, Ints permutation);
Value swap_axes(Value x, int64_t a, int64_t b);
Value move_axis(Value x, int64_t from, int64_t to);
Value broadcast(Value x, Shape shape);
Value slice(Value x, int64_t axis, const Expr& start, const Expr& length, int64_t step = 1);

Value pad(Value x, const Shape& before, const Shape& after, Scalar fill = 0);
/// With zeros at the end of one axis.
Value padded_to(Value x, int64_t axis, int64_t multiple);
Value concat(std::vector<Value> parts, int64_t axis);
/// Indexes the leading axes of `data`. The indices broadcast against each other.
Value gather(Value data, const std::vector<Value>& indices);
/// `data`, with `part` in place of a slice along one axis.
Value update(Value data, int64_t axis, const Expr& start, Value part, int64_t step = 1);
/// Any of the scatters. The indices broadcast against each other, and the updates to fit them.
Value scatter(Op op, Value data, const std::vector<Value>& indices, Value updates);
/// Replaces one axis of `data` by the axes of `index`.
Value take(Value data, int64_t axis, Value index);

/// Applies a primitive that works along the last axis to another.
Value along_axis(Op op, Value x, int64_t axis);
Value reduce(Op op, Value x, Ints axes);
inline Value sum(Value x, Ints axes) { return reduce(Op::ReduceSum, x, std::move(axes)); }
Value mean(Value x, const Ints& axes);

/// Operands of different rank are aligned at the last axis.
Value matmul(Value a, Value b);

/// A node like `node`, but with other operands.
Value with_operands(Value node, std::vector<Value> operands);

}  // namespace afterglow::graph
