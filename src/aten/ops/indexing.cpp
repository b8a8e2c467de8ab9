// Reading by tensors of indices.
#include <algorithm>

#include "aten/dims.h"

namespace afterglow::aten {
namespace {

Value index_tensor(const Argument& argument) {
  const Value index = argument.value();
  require(index.dtype() == DType::I64 || index.dtype() == DType::I32,
          "indices must be int64 or int32, not {}", long_name(index.dtype()));
  return convert(index, DType::I64);
}

/// Lets negative indices count from the end, which only some operators allow.
Value wrapped(Value index, const Expr& size) {
  return select(index < 0, index + size_value(index.graph(), DType::I64, size), index);
}

Value embedding(const Call& c) {
  c.ignore({"padding_idx", "scale_grad_by_freq", "sparse"});  // they affect only gradients
  require(c.self().rank() == 2, "the weight must have 2 dimensions");
  return gather(c.self(), {index_tensor(c["indices"])});
}

Value index_select(const Call& c) {
  const Value x = at_least_1d(c.self());
  const Value index = index_tensor(c["index"]);
  require<IndexError>(index.rank() <= 1, "the index must be a vector");
  const Value picked = take(x, wrap_dim(c["dim"], x), at_least_1d(index));
  return c.self().rank() == 0 ? reshape(picked, {}) : picked;
}

Value gather_along(const Call& c) {
  c.ignore({"sparse_grad"});
  const Value x = at_least_1d(c.self());
  const int64_t along = wrap_dim(c["dim"], x);
  const Shape shape = c["index"].value().shape();
  if (numel(shape) == 0) return full(c.graph(), {x.dtype(), shape}, 0);
  const Value index = at_least_1d(index_tensor(c["index"]));
  require(index.rank() == x.rank(), "the index must have as many dimensions as the input");
  std::vector<Value> indices;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    require(axis == along || !always_lt(x.size(axis), index.size(axis)),
            "the index is larger than the input in dimension {}", axis);
    indices.push_back(axis == along ? index : coordinates(c.graph(), index.shape(), axis));
  }
  return reshape(gather(x, indices), shape);
}

/// NumPy's advanced indexing.
Value advanced_index(const Call& c) {
  const Value x = c.self();
  const Argument::List& given = c["indices"].list();
  require<IndexError>(std::ssize(given) <= x.rank(),
                      "too many indices for a tensor of {} dimensions", x.rank());
  Ints indexed;
  Ints others;
  std::vector<Value> indices;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis >= std::ssize(given) || !given[axis]) {
      others.push_back(axis);
      continue;
    }
    require<UnsupportedError>(!is_unsigned(given[axis].value().dtype()),
                              "indexing by a mask gives a shape that depends on the data");
    indexed.push_back(axis);
    indices.push_back(wrapped(index_tensor(given[axis]), x.size(axis)));
  }
  if (indices.empty()) return x;
  const Value picked = gather(transpose(x, joined(indexed, others)), indices);

  // The new axes take the place of the indexed ones if those are neighbours, and else come first.
  if (indexed.back() - indexed.front() + 1 != std::ssize(indexed)) return picked;
  const int64_t added = picked.rank() - std::ssize(others);
  const int64_t split = added + indexed.front();
  return transpose(picked, joined(joined(axis_range(added, split), axis_range(0, added)),
                                  axis_range(split, picked.rank())));
}

}  // namespace

void define_indexing(Library& library) {
  library.define("embedding", embedding);
  library.define("index_select", index_select);
  library.define("gather", gather_along);
  library.define("index _unsafe_index", advanced_index);
  library.define("take", [](const Call& c) {
    const Expr size = numel(c.self().shape());
    return gather(reshape(c.self(), {size}), {wrapped(index_tensor(c["index"]), size)});
  });
}

}  // namespace afterglow::aten
