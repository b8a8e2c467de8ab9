// Reading and writing by tensors of indices, which may count from the end.
#include "frontend/aten/indices.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/bodies.h"
#include "graph/control_flow.h"

namespace afterglow::onnx {
namespace {

Value gathered(const Operation& op) {
  const Value x = op[0];
  const int64_t axis = op.axis(x.rank(), 0);
  const Value given = only_if_running(op, op[1], x);
  const Shape& shape = given.shape();
  if (const auto known = numel(shape) == 1 ? op.folder().known_sizes(given) : std::nullopt) {
    const Value row =
        op.apply("aten::select", {{"self", x}, {"dim", Expr(axis)}, {"index", known->at(0)}});
    return reshape(row, joined(joined(trimmed(x.shape(), 0, x.rank() - axis), shape),
                               trimmed(x.shape(), axis + 1, 0)));
  }
  const Value index = index_into(given, x.size(axis));
  if (axis == 0 && x.rank() == 2 && is_constant(x))
    return op.apply("aten::embedding", {{"weight", x}, {"indices", index}});
  aten::require_positions(x, {axis}, {index});
  return take(x, axis, index);
}

Value gathered_elements(const Operation& op) {
  const int64_t axis = op.axis(op[0].rank(), 0);
  const Value index = index_into(only_if_running(op, op[1], op[0]), op[0].size(axis));
  return op.apply("aten::gather", {{"self", op[0]}, {"dim", Expr(axis)}, {"index", index}});
}

/// An index for each leading axis of `x`, from tuples along the last axis. The first `batch` axes
/// are shared.
std::vector<Value> coordinates_in(const Operation& op, Value x, Value tuples, int64_t batch) {
  require(0 <= batch && batch < std::min(x.rank(), tuples.rank()), "batch_dims is out of range");
  tuples = only_if_running(op, tuples, x);
  for (int64_t axis = 0; axis < batch; ++axis)
    tuples = op.broadcaster().with_size(tuples, axis, x.size(axis));
  const int64_t count = tuples.size(-1).value();
  require(1 <= count && count <= x.rank() - batch, "{} indices do not fit shape {}", count,
          x.shape());
  const Shape shape = trimmed(tuples.shape(), 0, 1);
  std::vector<Value> indices;
  for (int64_t axis = 0; axis < batch; ++axis)
    indices.push_back(coordinates(op.graph(), shape, axis));
  for (int64_t i = 0; i < count; ++i)
    indices.push_back(
        index_into(reshape(slice(tuples, tuples.rank() - 1, i, 1), shape), x.size(batch + i)));
  aten::require_positions(x, axis_range(0, std::ssize(indices)), indices);
  return indices;
}

/// In PyTorch's words. None if an update replaces what is there.
aten::Argument reduction_of(const Operation& op) {
  const std::string name = op.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "none") return {};
  require<UnsupportedError>(name != "mean" || is_float(op[0].dtype()), "only floats are averaged");
  if (name == "max" || name == "min") return "a" + name;
  return name == "mul" ? "prod" : name;
}

Value scattered_elements(const Operation& op) {
  const int64_t axis = op.axis(op[0].rank(), 0);
  const Value index = index_into(only_if_running(op, op[1], op[0]), op[0].size(axis));
  return op.apply("aten::scatter", {{"self", op[0]},
                                    {"dim", Expr(axis)},
                                    {"index", index},
                                    {"src", op.broadcaster().with_shape(op[2], op[1].shape())},
                                    {"reduce", reduction_of(op)}});
}

Value scattered_rows(const Operation& op) {
  const Value x = op[0];
  const std::vector<Value> indices = coordinates_in(op, x, op[1], 0);
  const Shape places = trimmed(x.shape(), 0, x.rank() - std::ssize(indices));
  const Shape row = trimmed(x.shape(), std::ssize(indices), 0);
  const Value updates = op.broadcaster().with_shape(op[2], joined(indices[0].shape(), row));
  const aten::Argument reduction = reduction_of(op);
  if (!reduction) return scatter(Op::Scatter, x, indices, updates);
  // Gathering the rows' numbers checks each index against its own axis.
  const Value numbers = gather(reshape(iota(op.graph(), numel(places)), places), indices);
  const Expr count = numel(numbers.shape());
  return reshape(op.apply("aten::index_reduce", {{"self", reshape(x, joined({numel(places)}, row))},
                                                 {"dim", Expr(0)},
                                                 {"index", reshape(numbers, {count})},
                                                 {"source", reshape(updates, joined({count}, row))},
                                                 {"reduce", reduction}}),
                 x.shape());
}

Value written_to_cache(const Operation& op) {
  const int64_t axis = op.axis(op[0].rank(), -2);
  require(axis > 0 && op[1].rank() == op[0].rank(),
          "the cache and the update need a batch and one rank");
  const Value cache = move_axis(op[0], axis, 1);
  const Value fresh = op.broadcaster().with_shape(move_axis(op[1], axis, 1),
                                                  replaced(cache.shape(), 1, op[1].size(axis)));
  Value positions = iota(op.graph(), fresh.size(1));
  if (op.optional(2))
    positions = insert_axis(op.broadcaster().with_shape(op[2], {cache.size(0)}), 1) + positions;
  if (op.choice("mode", {"linear", "circular"}) == "circular")
    positions = map(Fn::Rem, {positions, size_value(op.graph(), DType::I64, cache.size(1))});
  const Value batch = insert_axis(iota(op.graph(), cache.size(0)), 1);
  return move_axis(scatter(Op::Scatter, cache, {batch, positions}, fresh), 1, axis);
}

Value reversed_sequences(const Operation& op) {
  const Value x = op[0];
  const Ints axes = wrap_axes({op.integer("batch_axis", 1), op.integer("time_axis", 0)},
                              std::min<int64_t>(x.rank(), 2));
  const Shape grid{x.size(0), x.size(1)};
  const Value lengths = along(op.broadcaster().with_shape(op[1], {x.size(axes[0])}), axes[0], 2);
  std::vector indices{coordinates(op.graph(), grid, 0), coordinates(op.graph(), grid, 1)};
  Value& time = indices[axes[1]];
  time = select(time < lengths, lengths - 1 - time, time);
  return gather(x, indices);
}

Value one_hot(const Operation& op) {
  const Expr depth = op.folder().shape(convert(op.single(1), DType::I64))[0];
  aten::require_sizes(op.graph(), at_least(depth, 0), "the depth is negative");
  const int64_t axis = op.axis(op[0].rank() + 1, -1);
  const Value index = insert_axis(aten::wrapped(convert(op[0], DType::I64), depth), axis);
  const Value values = op.broadcaster().with_shape(op[2], {2});
  return select(equal(index, along(iota(op.graph(), depth), axis, index.rank())),
                slice(values, 0, 1, 1), slice(values, 0, 0, 1));
}

/// The input and the axis, or without one the input as a vector.
std::pair<Value, int64_t> perhaps_flattened(const Operation& op) {
  if (op.has("axis")) return {op[0], op.axis(op[0].rank())};
  return {reshape(op[0], {numel(op[0].shape())}), 0};
}

Value compressed(const Operation& op) {
  const auto [x, axis] = perhaps_flattened(op);
  const Value marks = convert(op.of_rank(1, 1), DType::Bool);
  return take(x, axis, true_positions(slice(marks, 0, 0, min(marks.size(0), x.size(axis)))));
}

Results unique(const Operation& op) {
  const auto [x, axis] = perhaps_flattened(op);
  const std::vector<Value> found =
      op.call("aten::unique_dim",
              {{"self", x}, {"dim", Expr(axis)}, {"return_inverse", true}, {"return_counts", true}})
          .values();
  const Value counts = found[2];
  const Value firsts =
      scatter(Op::ScatterMin, full(op.graph(), counts.type(), Scalar::highest(DType::I64)),
              {found[1]}, iota(op.graph(), x.size(axis)));
  if (op.flag("sorted", true)) return {found[0], firsts, found[1], counts};
  const Value order = along_axis(Op::ArgSort, firsts, 0);
  return {take(found[0], axis, order), gather(firsts, {order}),
          gather(along_axis(Op::ArgSort, order, 0), {found[1]}), gather(counts, {order})};
}

Value nonzero(const Operation& op) {
  const auto find = [&] { return op.apply("aten::nonzero", {{"self", op[0]}}); };
  return swap_axes(op.folder().found_once(op[0], find), 0, 1);
}

Value triangle(const Operation& op) {
  return op.apply(
      op.flag("upper", true) ? "aten::triu" : "aten::tril",
      {{"self", op[0]},
       {"diagonal", op.optional(1) ? op.single(1) : scalar(op.graph(), DType::I64, 0)}});
}

}  // namespace

void define_indexing(Operators& operators) {
  operators.define("Gather", gathered);
  operators.define("GatherElements", gathered_elements);
  operators.define("GatherND", [](const Operation& op) {
    return gather(op[0], coordinates_in(op, op[0], op[1], op.integer("batch_dims", 0)));
  });
  operators.define("Scatter ScatterElements", scattered_elements);
  operators.define("ScatterND", scattered_rows);
  operators.define("TensorScatter", written_to_cache);
  operators.define("ReverseSequence", reversed_sequences);
  operators.define("OneHot", one_hot);
  operators.define("Compress", compressed);
  operators.define("Unique", unique);
  operators.define("NonZero", nonzero);
  operators.define("Trilu", triangle);
}

}  // namespace afterglow::onnx
