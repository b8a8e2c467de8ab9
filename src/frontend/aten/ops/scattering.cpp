// Writing by tensors of indices.
#include <algorithm>
#include <map>

#include "frontend/aten/conditions.h"
#include "frontend/aten/dims.h"
#include "frontend/aten/indices.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

/// How updates meet what is already there.
struct Meeting {
  Op op = Op::Scatter;
  bool includes_self = true;
  bool averages = false;
};

Meeting read_meeting(const Call& c, Op otherwise) {
  if (!c["reduce"]) return {otherwise};
  static const std::map<std::string, Op> kOps{
      {"sum", Op::ScatterAdd},  {"add", Op::ScatterAdd},      {"mean", Op::ScatterAdd},
      {"prod", Op::ScatterMul}, {"multiply", Op::ScatterMul}, {"amax", Op::ScatterMax},
      {"amin", Op::ScatterMin}};
  const std::string& name = c["reduce"].text();
  require<UnsupportedError>(kOps.contains(name), "the reduction '{}' is not implemented", name);
  return {kOps.at(name), !c.has("include_self") || c["include_self"].flag(), name == "mean"};
}

Value updated(const Call& c, Value data, const std::vector<Value>& indices, Value updates,
              Meeting how) {
  require(updates.dtype() == data.dtype(), "the source is {}, but the destination is {}",
          long_name(updates.dtype()), long_name(data.dtype()));
  // Empty updates go nowhere, whatever the indices.
  require_positions(data, axis_range(0, std::ssize(indices)), joined(indices, {updates}));
  if (how.op == Op::Scatter) return scatter(how.op, data, indices, updates);
  const DType wide = data.dtype() == DType::Bool ? DType::I64 : compute_type(data.dtype());
  Value totals = convert(data, wide);
  if (!how.includes_self) {
    totals = scatter(Op::Scatter, totals, indices,
                     scalar_like(totals, identity_of(combiner(how.op), wide)));
  }
  totals = scatter(how.op, totals, indices, convert(updates, wide));
  if (!how.averages) return convert(totals, data.dtype());
  const Value before = full(c.graph(), totals.type(), how.includes_self ? 1 : 0);
  const Value counts = maximum(scatter(Op::ScatterAdd, before, indices, scalar_like(totals, 1)), 1);
  if (is_float(wide)) return convert(totals / counts, data.dtype());
  return convert(c.run("aten::floor_divide", {{"self", totals}, {"other", counts}}).value(),
                 data.dtype());
}

/// Drops leading axes of size 1 down to `rank`, as assignment does.
Value fitted(Value x, int64_t rank) {
  while (x.rank() > rank && x.size(0) == 1) x = remove_axes(x, {0});
  return x;
}

/// Gives the rows of `values` to the places where `mask` is set, in order. One row serves for all.
Value dealt(Value values, Value mask) {
  const Expr count = values.size(0);
  if (count == 1) return remove_axes(values, {0});
  const Expr places = numel(mask.shape());
  require_sizes(mask.graph(), at_most(count, max(places, 1)),
                "{} values are too many for {} places", count, places);
  const Value marks = convert(reshape(mask, {places}), DType::I64);
  const Value given = size_value(mask.graph(), DType::I64, count);
  const Value rows = maximum(minimum(along_axis(Op::CumulativeSum, marks, 0), given) - 1, 0);
  const Value counts_agree = equal(sum(marks, {0}), given) | equal(given, 1);
  const Shape none(values.rank());
  if (!always_lt(0, count)) values = pad(values, none, replaced(none, 0, 1));  // a row to read
  return gather(values,
                {reshape(select(counts_agree, rows, -1), mask.shape())});  // or the call fails
}

/// For a mask on the axes from `first` on, and no other index.
Value put_by_mask(const Call& c, Value mask, int64_t first) {
  const Value x = c.self();
  const int64_t after = x.rank() - first - mask.rank();
  require<IndexError>(after >= 0 && mask.shape() == trimmed(x.shape(), first, after),
                      "a mask of shape {} does not fit a tensor of shape {}", mask.shape(),
                      x.shape());
  const int64_t rank = first + 1 + after;
  const Value values = with_rank(fitted(convert(c["values"].value(), x.dtype()), rank), rank);
  const Ints to_front = joined(joined(axis_range(first, x.rank() - after), axis_range(0, first)),
                               axis_range(x.rank() - after, x.rank()));
  const Value fill =
      transpose(broadcast(dealt(move_axis(values, first, 0), mask), pick(x.shape(), to_front)),
                inverse_permutation(to_front));
  return select(
      reshape(mask, joined(mask.shape(), Shape(after, 1))),
      c["accumulate"].flag() ? c.run("aten::add", {{"self", x}, {"other", fill}}).value() : fill,
      x);
}

bool is_mask(const Argument& index) { return index && is_unsigned(index.value().dtype()); }

/// The values, with the axes that Scatter wants.
Value updates_for(const Call& c, const AdvancedIndex& index) {
  const int64_t rank = std::ssize(index.to_result);
  return transpose(with_rank(fitted(c["values"].value(), rank), rank),
                   inverse_permutation(index.to_result));
}

Meeting put_meeting(const Call& c) {
  return {c["accumulate"].flag() ? Op::ScatterAdd : Op::Scatter};
}

/// Each mask becomes the coordinates of `length` places, the set ones first, and adds how many
/// those are to `counts`. A single one is repeated, as it broadcasts.
Argument::List with_listed_masks(const Call& c, const Expr& length, std::vector<Value>& counts) {
  Argument::List listed;
  for (const Argument& given : c["indices"].list()) {
    if (!is_mask(given)) {
      listed.push_back(given);
      continue;
    }
    const Shape& shape = given.value().shape();
    const int64_t after = c.self().rank() - std::ssize(listed) - std::ssize(shape);
    require<IndexError>(after >= 0 && shape == trimmed(c.self().shape(), std::ssize(listed), after),
                        "a mask of shape {} does not fit a tensor of shape {}", shape,
                        c.self().shape());
    require<UnsupportedError>(!shape.empty() && always_lt(0, numel(shape)),
                              "a mask beside other indices has no dimensions or no elements");
    const Value marks =
        convert(convert(reshape(given.value(), {numel(shape)}), DType::Bool), DType::I64);
    const Value count = counts.emplace_back(sum(marks, {0}));
    const Value places = gather(along_axis(Op::ArgSort, -marks, 0),
                                {minimum(iota(c.graph(), length), maximum(count - 1, 0))});
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const Value along = broadcast(coordinates(c.graph(), shape, axis), shape);
      listed.emplace_back(gather(reshape(along, {numel(shape)}), {places}));
    }
  }
  return listed;
}

/// Repeats the last element along an axis whose length varies, or a zero if there is none.
Value stretched(Value x, int64_t axis, const Expr& length) {
  if (x.rank() == 0 || x.size(axis).is_constant() || x.size(axis) == length) return x;
  const Shape none(x.rank());
  const Value last = size_value(x.graph(), DType::I64, max(x.size(axis) - 1, 0));
  return take(pad(x, none, replaced(none, axis, 1)), axis, minimum(iota(x.graph(), length), last));
}

/// For masks beside other indices. How many places they set is known only in the call, so there is
/// an update for as many as they could, and the surplus goes to a spare row.
Value put_by_masks_and_indices(const Call& c) {
  const Value x = c.self();
  std::vector<Value> counts;
  const AdvancedIndex single(x, with_listed_masks(c, 1, counts));
  Shape common;
  for (const Value index : single.indices) common = broadcast_shapes(common, index.shape());
  Value updates = updates_for(c, single);
  const Expr given = updates.size(std::ssize(common) - 1);
  Expr length = common.back() == 1 ? given : common.back();
  if (length == 1 || !length.is_constant()) {  // it may be 1 in the call, and then broadcasts
    for (const Argument& mask : c["indices"].list())
      if (is_mask(mask)) length = max(length, numel(mask.value().shape()));
  }
  updates = stretched(updates, std::ssize(common) - 1, length);

  counts.clear();
  AdvancedIndex index(x, with_listed_masks(c, length, counts));
  for (Value& along : index.indices) along = stretched(along, along.rank() - 1, length);
  Value count = size_value(c.graph(), DType::I64, common.back());
  for (const Value own : counts) count = select(equal(count, 1), own, count);
  counts.push_back(size_value(c.graph(), DType::I64, given));
  Value agree = scalar(c.graph(), DType::Bool, true);
  for (const Value own : counts) agree = agree & (equal(own, 1) | equal(own, count));

  const Value is_used = iota(c.graph(), length) < count;
  const Value data = transpose(x, index.to_front);
  const Value spare = size_value(c.graph(), DType::I64, data.size(0));
  Value& rows = index.indices.front();
  const Value checked = select(agree, select(is_used, select(rows < spare, rows, -1), spare), -1);
  for (Value& along : index.indices) along = select(is_used, along, 0);
  rows = checked;  // -1 makes the call fail
  const Shape none(x.rank());
  const Value result =
      updated(c, pad(data, none, replaced(none, 0, 1)), index.indices, updates, put_meeting(c));
  return transpose(slice(result, 0, 0, data.size(0)), inverse_permutation(index.to_front));
}

Value index_put(const Call& c) {
  c.ignore({"unsafe"});
  const Argument::List& given = c["indices"].list();
  if (const auto mask = std::ranges::find_if(given, is_mask); mask != given.end()) {
    const auto is_given = [](const Argument& index) { return static_cast<bool>(index); };
    if (std::ranges::count_if(given, is_given) > 1) return put_by_masks_and_indices(c);
    return put_by_mask(c, convert(mask->value(), DType::Bool), mask - given.begin());
  }
  const Value x = c.self();
  const AdvancedIndex index(x, given);
  return transpose(updated(c, transpose(x, index.to_front), index.indices, updates_for(c, index),
                           put_meeting(c)),
                   inverse_permutation(index.to_front));
}

Value masked_scatter(const Call& c) {
  const Value source = c["source"].value();
  require(c["mask"].value().dtype() == DType::Bool && source.dtype() == c.self().dtype(),
          "expected a bool mask, and a source with the input's dtype");
  const Shape shape = broadcast_shapes(c.self().shape(), c["mask"].value().shape());
  const Value mask = reshape(broadcast(c["mask"].value(), shape), {numel(shape)});
  // Row 0 is a spare, so that there is one to read where the mask is off.
  const Value rows = pad(reshape(source, {numel(source.shape())}), {1}, {0});
  const Value picked = gather(rows, {along_axis(Op::CumulativeSum, convert(mask, DType::I64), 0)});
  return select(reshape(mask, shape), reshape(picked, shape), c.self());
}

/// index_add, index_reduce, index_copy and index_fill.
Definition along_one_axis(Op op) {
  return [op](const Call& c) {
    const Value x = at_least_1d(c.self());
    const int64_t axis = wrap_dim(c["dim"], x);
    Value index = at_least_1d(index_tensor(c["index"]));
    require<IndexError>(index.rank() == 1, "the index must be a vector");
    if (c.has("reduce")) require_positions(x, {axis}, {index});
    Value updates;
    if (c.has("source")) {
      updates =
          conformed(at_least_1d(c["source"].value()), replaced(x.shape(), axis, index.size(0)));
      updates = move_axis(updates, axis, 0);
      if (c["alpha"] && c["alpha"].number() != 1) {
        updates = c.run("aten::mul",
                        {{"self", updates}, {"other", as_value(c, c["alpha"], updates.dtype())}})
                      .value();
      }
    } else {
      updates = as_value(c, c["value"], x.dtype());
      // Eager does not look at the indices if the rows that they pick are empty.
      const Expr row = numel(replaced(x.shape(), axis, 1));
      const Expr count = index.size(0) * indicator(at_least(row, 1));
      index = wrapped(slice(index, 0, 0, count), x.size(axis));
    }
    return reshape(
        move_axis(updated(c, move_axis(x, axis, 0), {index}, updates, read_meeting(c, op)), 0,
                  axis),
        c.self().shape());
  };
}

Definition scatter_along(Op op) {
  return [op](const Call& c) {
    const Meeting how = read_meeting(c, op);
    const Value x = at_least_1d(c.self());
    const int64_t along = wrap_dim(c["dim"], x);
    Value updates =
        c.has("src") ? at_least_1d(c["src"].value()) : as_value(c, c["value"], x.dtype());
    if (numel(c["index"].value().shape()) == 0) return c.self();
    const Value index = at_least_1d(index_tensor(c["index"]));
    require(updates.rank() == 0 || updates.rank() == index.rank(),
            "the source must have as many dimensions as the index");
    for (int64_t axis = 0; axis < updates.rank(); ++axis)
      updates = slice(updates, axis, 0, index.size(axis));
    return reshape(updated(c, x, indices_along(x, along, index), updates, how), c.self().shape());
  };
}

/// Each plane is a row of its own, so that threads can share them.
Value max_unpool(const Call& c) {
  const Shape sizes = c["output_size"].sizes();
  const Value index = index_tensor(c["indices"]);
  require(c.self().rank() > std::ssize(sizes) && index.shape() == c.self().shape(),
          "the input needs channels, and the indices need its shape");
  const Shape planes = trimmed(index.shape(), 0, std::ssize(sizes));
  const auto in_rows = [&](Value x) {
    return reshape(x, joined(planes, {numel(trimmed(x.shape(), std::ssize(planes), 0))}));
  };
  const Value zeros = full(c.graph(), {c.self().dtype(), joined(planes, {numel(sizes)})}, 0);
  const std::vector<Value> places = indices_along(zeros, std::ssize(planes), in_rows(index));
  return reshape(updated(c, zeros, places, in_rows(c.self()), {}), joined(planes, sizes));
}

}  // namespace

void define_scattering(Library& library) {
  library.define("index_put _index_put_impl _unsafe_index_put", index_put);
  library.define("index_add", along_one_axis(Op::ScatterAdd));
  library.define("index_copy index_fill index_reduce", along_one_axis(Op::Scatter));
  library.define("scatter scatter_reduce", scatter_along(Op::Scatter));
  library.define("scatter_add", scatter_along(Op::ScatterAdd));
  library.define("masked_scatter", masked_scatter);
  library.define("max_unpool2d max_unpool3d", max_unpool);
}

}  // namespace afterglow::aten
