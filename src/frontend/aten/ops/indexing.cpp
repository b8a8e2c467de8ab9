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
  return c.graph().add(Op::Gather, {c.self(), indices}, {.embeds = 1});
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

/// Broadcasts a vector whose length is known only in the call.
Value stretched_to(Value vector, const Expr& length) {
  const Expr& own = vector.size(0);
  if (own == length) return vector;
  require_sizes<IndexError>(vector.graph(), same(own, length) | same(own, 1),
                            "the indices do not broadcast");
  return gather(vector, {minimum(iota(vector.graph(), length),
                                 size_value(vector.graph(), DType::I64, own - 1))});
}

/// Puts coordinates in the place of each mask. One of no dimensions gives `x` an axis to index.
Argument::List without_masks(Value& x, const Argument::List& given) {
  const auto is_mask = [](const Argument& index) {
    return index && is_unsigned(index.value().dtype());
  };
  std::optional<Expr> length;  // that they all broadcast to
  for (const Argument& index : given) {
    if (index && !is_mask(index) && index.value().rank() > 0 && index.value().size(-1) != 1)
      length = index.value().size(-1);
  }
  Argument::List listed;
  for (const Argument& index : given) {
    if (!is_mask(index)) {
      listed.push_back(index);
      continue;
    }
    const int64_t first = std::ssize(listed);
    if (index.value().rank() == 0) x = insert_axis(x, first);
    const Value mask = at_least_1d(index.value());
    require<IndexError>(first + mask.rank() <= x.rank(),
                        "too many indices for a tensor of {} dimensions", x.rank());
    for (const Value along : nonzero_coordinates(
             conformed(mask, pick(x.shape(), axis_range(first, first + mask.rank()))))) {
      length = length.value_or(along.size(0));
      listed.emplace_back(stretched_to(along, *length));
    }
  }
  return listed;
}

Value advanced_index(const Call& c) {
  Value x = c.self();
  const Argument::List& given = c["indices"].list();
  const Argument::List listed = c.dialect().is_traced ? without_masks(x, given) : given;
  const AdvancedIndex index(x, listed);
  return transpose(gather(transpose(x, index.to_front), index.indices), index.to_result);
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
