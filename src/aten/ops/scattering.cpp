// Writing by tensors of indices.
#include <algorithm>
#include <map>

#include "aten/dims.h"
#include "aten/indices.h"
#include "aten/promotion.h"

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
  if (how.op == Op::Scatter) return scatter(how.op, data, indices, updates);
  const DType wide = data.dtype() == DType::Bool ? DType::I64 : compute_type(data.dtype());
  Value totals = convert(data, wide);
  if (!how.includes_self) {
    totals = scatter(Op::Scatter, totals, indices,
                     scalar_like(totals, identity_of(combiner(how.op), wide)));
  }
  totals = scatter(how.op, totals, indices, convert(updates, wide));
  if (how.averages) {
    const Value before = full(c.graph(), totals.type(), how.includes_self ? 1 : 0);
    const Value counts =
        maximum(scatter(Op::ScatterAdd, before, indices, scalar_like(totals, 1)), 1);
    totals = is_float(wide)
                 ? totals / counts
                 : c.run("aten::floor_divide", {{"self", totals}, {"other", counts}}).value();
  }
  return convert(totals, data.dtype());
}

/// Drops leading axes of size 1 down to `rank`, as assignment does.
Value fitted(Value x, int64_t rank) {
  while (x.rank() > rank && x.size(0) == 1) x = remove_axes(x, {0});
  return x;
}

/// Gives the rows of `values` to the places where `mask` is set, in order. One row serves for all.
Value dealt(Value values, Value mask) {
  if (values.size(0) == 1) return remove_axes(values, {0});
  if (values.size(0) == 0) return scalar_like(values, 0);
  const Value marks = convert(reshape(mask, {numel(mask.shape())}), DType::I64);
  const Value rows = maximum(along_axis(Op::CumulativeSum, marks, 0) - 1, 0);
  const Value counts_agree =
      equal(sum(marks, {0}), size_value(mask.graph(), DType::I64, values.size(0)));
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

Value index_put(const Call& c) {
  c.ignore({"unsafe"});
  const Argument::List& given = c["indices"].list();
  const auto is_given = [](const Argument& index) { return static_cast<bool>(index); };
  if (const auto only = std::ranges::find_if(given, is_given);
      std::ranges::count_if(given, is_given) == 1 && is_unsigned(only->value().dtype())) {
    return put_by_mask(c, convert(only->value(), DType::Bool), only - given.begin());
  }
  const Value x = c.self();
  const AdvancedIndex index(x, given);
  const int64_t rank = std::ssize(index.to_result);
  const Value updates = transpose(with_rank(fitted(c["values"].value(), rank), rank),
                                  inverse_permutation(index.to_result));
  const Meeting how{c["accumulate"].flag() ? Op::ScatterAdd : Op::Scatter};
  return transpose(updated(c, transpose(x, index.to_front), index.indices, updates, how),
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
    Value updates;
    if (c.has("source")) {
      updates = at_least_1d(c["source"].value());
      require(updates.shape() == replaced(x.shape(), axis, index.size(0)),
              "a source of shape {} does not fit {} indices into shape {}", updates.shape(),
              index.size(0), x.shape());
      updates = move_axis(updates, axis, 0);
      if (c["alpha"] && c["alpha"].number() != 1) {
        updates = c.run("aten::mul",
                        {{"self", updates}, {"other", as_value(c, c["alpha"], updates.dtype())}})
                      .value();
      }
    } else {
      updates = as_value(c, c["value"], x.dtype());
      index = wrapped(index, x.size(axis));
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

}  // namespace

void define_scattering(Library& library) {
  library.define("index_put _index_put_impl _unsafe_index_put", index_put);
  library.define("index_add", along_one_axis(Op::ScatterAdd));
  library.define("index_copy index_fill index_reduce", along_one_axis(Op::Scatter));
  library.define("scatter scatter_reduce", scatter_along(Op::Scatter));
  library.define("scatter_add", scatter_along(Op::ScatterAdd));
  library.define("masked_scatter", masked_scatter);
}

}  // namespace afterglow::aten
