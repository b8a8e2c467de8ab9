// Operators whose results, or their sizes, are numbers from the data.
#include "frontend/aten/dims.h"
#include "frontend/aten/indices.h"
#include "frontend/aten/promotion.h"
#include "graph/control_flow.h"

namespace afterglow::aten {
namespace {

/// An integer or a bool becomes a size. A float stays a tensor, as Python would hold it.
Argument item(const Call& c) {
  const Value x = conformed(c.self(), Shape(c.self().rank(), 1));
  if (is_float(x.dtype())) return convert(reshape(x, {}), DType::F64);
  if (const std::optional<Scalar> number = as_scalar(x)) return Expr(number->to_int());
  return bind_size(x, "item", x.dtype() == DType::Bool ? Range{0, 1} : Range());
}

Value nonzero(const Call& c) {
  std::vector<Value> columns = nonzero_coordinates(c.self());
  for (Value& column : columns) column = insert_axis(column, 1);
  return slice(concat(std::move(columns), 1), 1, 0, c.self().rank());
}

Argument::List nonzero_by_axis(const Call& c) {
  const std::vector<Value> coordinates = nonzero_coordinates(c.self());
  return {coordinates.begin(), coordinates.end()};
}

Value masked_select(const Call& c) {
  const Value mask = c["mask"].value();
  require(mask.dtype() == DType::Bool, "expected a mask of bools");
  const Shape shape = broadcast_shapes(c.self().shape(), mask.shape());
  const auto flat = [&](Value x) { return reshape(broadcast(x, shape), {numel(shape)}); };
  return gather(flat(c.self()), {true_positions(flat(mask))});
}

/// The order that sorts rows as words are. Each pass is stable, and they start at the last column.
Value order_of_rows(Value rows) {
  if (rows.size(1) == 1) return along_axis(Op::ArgSort, remove_axes(rows, {1}), 0);
  LoopBuilder loop(rows.graph(), rows.size(1));
  const Value order = loop.carry(iota(rows.graph(), rows.size(0)));
  const Value keys = remove_axes(slice(rows, 1, rows.size(1) - 1 - loop.counter(), 1), {1});
  loop.set_next(order, gather(order, {along_axis(Op::ArgSort, gather(keys, {order}), 0)}));
  return loop.finish()[0];
}

/// The distinct slices along `dim`, or elements; which of them each one is; and how many each has.
Definition unique(bool sorts) {
  return [sorts](const Call& c) {
    c.ignore({"sorted"});  // on the CPU it always is
    Graph& graph = c.graph();
    const Value given =
        c["dim"] ? at_least_1d(c.self()) : reshape(c.self(), {numel(c.self().shape())});
    const int64_t axis = c["dim"] ? wrap_dim(c["dim"], given) : 0;
    const Expr& length = given.size(axis);
    const Expr width = numel(replaced(given.shape(), axis, 1));
    require_sizes(graph, at_least(width, 1), "another dimension is empty");
    const Value rows = widened(reshape(move_axis(given, axis, 0), {length, width}));
    const Value order = sorts ? order_of_rows(rows) : iota(graph, length);

    const auto [starts, ends, numbers] = Runs(gather(rows, {order}));
    const Value inverse = scatter(Op::Scatter, full(graph, numbers.type(), 0), {order}, numbers);

    const Value nothing = full(graph, {DType::I64, {0}}, 0);
    const bool has_counts = c["return_counts"].flag();
    const bool has_inverse = c["return_inverse"].flag() || (has_counts && sorts);
    return Argument::List{take(given, axis, gather(order, {starts})),
                          c["dim"] || has_inverse
                              ? reshape(inverse, c["dim"] ? Shape{length} : c.self().shape())
                              : nothing,
                          c["dim"] || has_counts ? ends - starts : nothing};
  };
}

Value bincount(const Call& c) {
  require(c.self().rank() == 1 && is_integer(c.self().dtype()), "expected a vector of integers");
  const Value x = convert(c.self(), DType::I64);
  require_sizes(c.graph(), at_least(c["minlength"].size(), 0), "minlength is negative");
  require_data(x >= 0, "a value is negative");
  const Expr bins = bind_size(reduce(Op::ReduceMax, pad(x + 1, {1}, {0}), {0}), "bins", {.low = 0});
  Value weights = c["weights"] ? conformed(c["weights"].value(), x.shape()) : scalar_like(x, 1);
  if (c["weights"] && weights.dtype() != DType::F32) weights = convert(weights, DType::F64);
  const TensorType type{weights.dtype(), {max(bins, c["minlength"].size())}};
  return scatter(Op::ScatterAdd, full(c.graph(), type, 0), {x}, weights);
}

}  // namespace

void define_selection(Library& library) {
  library.define_traced("item _local_scalar_dense", item);
  library.define_traced("nonzero argwhere", nonzero);
  library.define_traced("nonzero_numpy", nonzero_by_axis);
  library.define_traced("masked_select", masked_select);
  library.define_traced("_unique _unique2 unique_dim", unique(true));
  library.define_traced("unique_consecutive unique_dim_consecutive", unique(false));
  library.define_traced("bincount", bincount);

  library.define_traced("_assert_async", [](const Call& c) {
    const Value holds = convert(conformed(c.self(), Shape(c.self().rank(), 1)), DType::Bool);
    require_data(holds, c["assert_msg"] ? c["assert_msg"].text() : "an assertion has failed");
    return Argument();
  });
  library.define_traced("sym_constrain_range sym_constrain_range_for_size", [](const Call& c) {
    const Expr size = c["size"].size();
    if (c["min"])
      require_sizes(c.graph(), at_least(size, c["min"].size()), "a number is too small");
    if (c["max"]) require_sizes(c.graph(), at_most(size, c["max"].size()), "a number is too large");
    return Argument();
  });
}

}  // namespace afterglow::aten
