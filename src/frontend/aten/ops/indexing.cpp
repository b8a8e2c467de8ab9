// Reading by tensors of indices.
#include "frontend/aten/dims.h"
#include "frontend/aten/indices.h"

namespace afterglow::aten {
namespace {

Value embedding(const Call& c) {
  c.ignore({"padding_idx", "scale_grad_by_freq", "sparse"});  // they affect only gradients
  require(c.self().rank() == 2, "the weight must have 2 dimensions");
  const Value indices = index_tensor(c["indices"]);
  require_positions(c.self(), {0}, {indices});
  return gather(c.self(), {indices});
}

Value index_select(const Call& c) {
  const Value x = at_least_1d(c.self());
  const Value index = index_tensor(c["index"]);
  require<IndexError>(index.rank() <= 1, "the index must be a vector");
  const int64_t axis = wrap_dim(c["dim"], x);
  require_positions(x, {axis}, {index});
  const Value picked = take(x, axis, at_least_1d(index));
  return c.self().rank() == 0 ? reshape(picked, {}) : picked;
}

Value gather_along(const Call& c) {
  c.ignore({"sparse_grad"});
  const Value x = at_least_1d(c.self());
  const int64_t along = wrap_dim(c["dim"], x);
  const Shape shape = c["index"].value().shape();
  if (numel(shape) == 0) return full(c.graph(), {x.dtype(), shape}, 0);
  const Value index = at_least_1d(index_tensor(c["index"]));
  require_positions(x, {along}, {index});
  return reshape(gather(x, indices_along(x, along, index)), shape);
}

Value advanced_index(const Call& c) {
  const AdvancedIndex index(c.self(), c["indices"].list());
  return transpose(gather(transpose(c.self(), index.to_front), index.indices), index.to_result);
}

}  // namespace

void define_indexing(Library& library) {
  library.define("embedding", embedding);
  library.define("index_select", index_select);
  library.define("gather", gather_along);
  library.define("index _unsafe_index", advanced_index);
  library.define("take", [](const Call& c) {
    const Value x = reshape(c.self(), {numel(c.self().shape())});
    const Value index = index_tensor(c["index"]);
    require_positions(x, {0}, {index});
    return gather(x, {wrapped(index, x.size(0))});
  });
}

}  // namespace afterglow::aten
