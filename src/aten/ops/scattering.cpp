// Writing by tensors of indices.
#include "aten/dims.h"
#include "aten/indices.h"
#include "aten/promotion.h"

namespace afterglow::aten {
namespace {

Value updated(Value data, const std::vector<Value>& indices, Value updates, bool accumulate) {
  require(updates.dtype() == data.dtype(), "the source is {}, but the destination is {}",
          long_name(updates.dtype()), long_name(data.dtype()));
  if (!accumulate) return scatter(Op::Scatter, data, indices, updates);
  const DType sums = data.dtype() == DType::Bool ? DType::I64 : compute_type(data.dtype());
  return convert(scatter(Op::ScatterAdd, convert(data, sums), indices, convert(updates, sums)),
                 data.dtype());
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

Value index_put(const Call& c) {
  c.ignore({"unsafe"});
  const Value x = c.self();
  const Value values = c["values"].value();
  const bool accumulate = c["accumulate"].flag();
  const Argument::List& given = c["indices"].list();
  if (given.size() == 1 && given[0] && is_unsigned(given[0].value().dtype())) {
    const Value mask = convert(given[0].value(), DType::Bool);
    const int64_t missing = x.rank() - mask.rank();
    require<IndexError>(missing >= 0 && mask.shape() == trimmed(x.shape(), 0, missing),
                        "a mask of shape {} does not fit a tensor of shape {}", mask.shape(),
                        x.shape());
    const Value fill = broadcast(
        dealt(with_rank(fitted(convert(values, x.dtype()), missing + 1), missing + 1), mask),
        x.shape());
    return select(reshape(mask, joined(mask.shape(), Shape(missing, 1))),
                  accumulate ? c.run("aten::add", {{"self", x}, {"other", fill}}).value() : fill,
                  x);
  }
  const AdvancedIndex index(x, given);
  const int64_t rank = std::ssize(index.to_result);
  const Value updates =
      transpose(with_rank(fitted(values, rank), rank), inverse_permutation(index.to_result));
  return transpose(updated(transpose(x, index.to_front), index.indices, updates, accumulate),
                   inverse_permutation(index.to_front));
}

/// index_add, index_copy and index_fill.
Definition along_one_axis(bool accumulate) {
  return [accumulate](const Call& c) {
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
    return reshape(move_axis(updated(move_axis(x, axis, 0), {index}, updates, accumulate), 0, axis),
                   c.self().shape());
  };
}

Definition scatter_along(bool accumulate) {
  return [accumulate](const Call& c) {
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
    return reshape(updated(x, indices_along(x, along, index), updates, accumulate),
                   c.self().shape());
  };
}

}  // namespace

void define_scattering(Library& library) {
  library.define("index_put _index_put_impl", index_put);
  library.define("index_add", along_one_axis(true));
  library.define("index_copy index_fill", along_one_axis(false));
  library.define("scatter", scatter_along(false));
  library.define("scatter_add", scatter_along(true));
}

}  // namespace afterglow::aten
