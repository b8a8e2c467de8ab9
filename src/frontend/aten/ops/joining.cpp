// Copies that join, repeat, pad or rearrange tensors.
#include <algorithm>

#include "frontend/aten/dims.h"
#include "frontend/aten/indices.h"
#include "frontend/aten/promotion.h"
#include "frontend/aten/views.h"
#include "graph/control_flow.h"

namespace afterglow::aten {
namespace {

std::vector<Value> promoted_parts(const Call& c) {
  std::vector<Value> parts = c[0].values();
  require(!parts.empty(), "expected a non-empty list of tensors");
  DType dtype = parts[0].dtype();
  for (const Value part : parts) dtype = promote_types(dtype, part.dtype());
  for (Value& part : parts) part = convert(part, dtype);
  return parts;
}

Value cat(const Call& c) {
  std::vector<Value> parts = promoted_parts(c);
  const Value first = parts[0];
  const int64_t dim = c["dim"].integer();
  // PyTorch skips tensors of shape [0], whatever the rank of the others.
  std::erase_if(parts, [](Value part) { return part.shape() == Shape{0}; });
  if (parts.empty()) return first;
  require(parts[0].rank() > 0, "a tensor of 0 dimensions cannot be concatenated");
  const int64_t axis = wrap_dim(dim, parts[0].rank());
  return concat(std::move(parts), axis);
}

Value stack(const Call& c) {
  std::vector<Value> parts = promoted_parts(c);
  const Shape shape = parts[0].shape();
  const int64_t axis = wrap_dim(c["dim"].integer(), std::ssize(shape) + 1);
  for (Value& part : parts) {
    require(part.shape() == shape, "expected equal shapes, got {} and {}", shape, part.shape());
    part = insert_axis(part, axis);
  }
  return concat(std::move(parts), axis);
}

/// Repeats an axis as a whole, or each of its elements in turn.
Value repeated(Value x, int64_t axis, const Expr& times, bool each_element) {
  const int64_t fresh = each_element ? axis + 1 : axis;
  const Value opened = insert_axis(x, fresh);
  return reshape(broadcast(opened, replaced(opened.shape(), fresh, times)),
                 replaced(x.shape(), axis, x.size(axis) * times));
}

Value repeat(Value x, const Shape& times) {
  x = with_rank(x, std::ssize(times));
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = repeated(x, axis, times[axis], false);
  return x;
}

/// Each position as often as `counts` says.
Value repeated_positions(const Call& c, Value counts) {
  require<UnsupportedError>(c.dialect().is_traced, "the shape of its result depends on the data");
  require_data(counts >= 0, "a number of repeats is negative");
  Expr total = bind_size(sum(counts, {0}), "total", {.low = 0});
  if (const Argument& stated = c["output_size"]) {
    require_sizes(c.graph(), same(total, stated.size()),
                  "output_size is not the sum of the repeats");
    total = stated.size();
  }
  // A position is the number of runs that have ended.
  const Value ends =
      scatter(Op::ScatterAdd, full(c.graph(), {DType::I64, {total + 1}}, 0),
              {along_axis(Op::CumulativeSum, counts, 0)}, scalar(c.graph(), DType::I64, 1));
  return along_axis(Op::CumulativeSum, slice(ends, 0, 0, total), 0);
}

Value repeat_interleave(const Call& c) {
  if (!c.has("self"))
    return convert(repeated_positions(c, index_tensor(c["repeats"])), c["repeats"].value().dtype());
  const Value x = c["dim"] ? at_least_1d(c.self()) : reshape(c.self(), {numel(c.self().shape())});
  const int64_t axis = c["dim"] ? wrap_dim(c["dim"], x) : 0;
  if (c["repeats"].is<Tensor>()) {
    const Value counts = at_least_1d(index_tensor(c["repeats"]));
    const Shape each{x.size(axis)};
    return take(x, axis,
                repeated_positions(c, counts.shape() == Shape{1} ? broadcast(counts, each)
                                                                 : conformed(counts, each)));
  }
  c.ignore({"output_size"});
  return repeated(x, axis, c["repeats"].size(), true);
}

Value flip(const Call& c) {
  Value x = c.self();
  for (const int64_t axis : wrap_dims(c["dims"], x))
    x = slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
  return x;
}

Value roll(const Call& c) {
  const Shape shifts = c["shifts"].sizes();
  Ints dims = c["dims"].integers();
  Value x = dims.empty() ? reshape(c.self(), {numel(c.self().shape())}) : at_least_1d(c.self());
  if (dims.empty()) dims = {0};
  require(shifts.size() == dims.size(), "shifts and dims differ in length");
  for (size_t i = 0; i < dims.size() && numel(x.shape()) != 0; ++i) {
    const int64_t axis = wrap_dim(dims[i], x.rank());
    const Expr moved = shifts[i] % max(x.size(axis), 1);
    const Expr kept = x.size(axis) - moved;
    x = concat({slice(x, axis, kept, moved), slice(x, axis, 0, kept)}, axis);
  }
  return reshape(x, c.self().shape());
}

/// Negative padding crops.
Value cropped(Value x, int64_t axis, const Expr& before, const Expr& after) {
  const Expr length = x.size(axis) + min(before, 0) + min(after, 0);
  require_sizes(x.graph(), at_least(length, 0), "it crops more than there is");
  return slice(x, axis, max(-before, 0), length);
}

/// The padding is made of slices of `x`. `amounts` are in PyTorch's order, from the last axis. Each
/// part is padded along the later axes by itself, so that all can be written straight to their
/// places.
Value pad_from_self(Value x, const Shape& amounts, std::string_view mode) {
  if (amounts.empty()) return x;
  const int64_t axis = x.rank() - (std::ssize(amounts) / 2);
  const auto [before, after] = std::pair(amounts[amounts.size() - 2], amounts.back());
  if (mode == "circular") x = cropped(x, axis, before, after);
  const Expr size = x.size(axis);
  if (mode != "circular" && !size.is_constant())
    require_sizes(x.graph(), at_least(size, 1), "a padded dimension is empty");
  const auto margin = [&](const Expr& length, bool at_start) {
    if (mode == "replicate") {
      return broadcast(slice(x, axis, at_start ? 0 : size - 1, 1),
                       replaced(x.shape(), axis, length));
    }
    require_sizes(x.graph(), at_most(length, mode == "reflect" ? size - 1 : size),
                  "padding {} is too large for a dimension of size {}", length, size);
    if (mode == "reflect") return slice(x, axis, at_start ? length : size - 2, length, -1);
    require(mode == "circular", "unknown padding mode '{}'", mode);
    return slice(x, axis, at_start ? size - length : 0, length);
  };
  std::vector<Value> parts{margin(max(before, 0), true), x, margin(max(after, 0), false)};
  for (Value& part : parts) part = pad_from_self(part, trimmed(amounts, 0, 2), mode);
  const Value padded = concat(std::move(parts), axis);
  return mode == "circular" ? padded : cropped(padded, axis, before, after);
}

Value padded(const Call& c, std::string_view mode) {
  Value x = c.self();
  const Shape amounts = c[1].sizes();
  require(amounts.size() % 2 == 0 && std::ssize(amounts) <= 2 * x.rank(),
          "padding {} does not fit a tensor of {} dimensions", amounts, x.rank());
  if (const int64_t rank = std::ssize(amounts) / 2;
      (mode == "reflect" || mode == "replicate") && rank < x.rank()) {
    require_channels(c.graph(), x.size(-1 - rank));
  }
  if (mode != "constant") return pad_from_self(x, amounts, mode);
  Shape before(x.rank());
  Shape after(x.rank());
  for (int64_t pair = 0; pair < std::ssize(amounts) / 2; ++pair) {
    const int64_t axis = x.rank() - 1 - pair;
    const Expr& low = amounts[2 * pair];
    const Expr& high = amounts[(2 * pair) + 1];
    x = cropped(x, axis, low, high);
    before[axis] = max(low, 0);
    after[axis] = max(high, 0);
  }
  return pad(x, before, after, c["value"] ? c["value"].scalar() : 0);
}

/// Views the last three axes as `split`, permutes those, and merges them into `merged`.
Value rearranged(Value x, const Shape& split, const Ints& order, const Shape& merged) {
  const Shape batch = trimmed(x.shape(), 0, 3);
  Ints permutation = axis_range(0, std::ssize(batch));
  for (const int64_t axis : order) permutation.push_back(std::ssize(batch) + axis);
  return reshape(transpose(checked_reshape(x, joined(batch, split)), permutation),
                 joined(batch, merged));
}

Definition pixel_shuffle(bool inverse) {
  return [inverse](const Call& c) {
    const Value x = c.self();
    const int64_t r = c[1].integer();
    require(x.rank() >= 3 && r > 0, "needs at least 3 dimensions and a positive factor");
    const auto [depth, h, w] = std::tuple(x.size(-3), x.size(-2), x.size(-1));
    if (inverse) {
      const Expr elements = numel(x.shape());
      if (!elements.is_constant())  // eager returns an empty tensor as it is
        require_sizes(c.graph(), at_least(elements, 1), "the input is empty");
      return rearranged(x, {depth, h / r, r, w / r, r}, {0, 2, 4, 1, 3},
                        {depth * r * r, h / r, w / r});
    }
    const Expr channels = depth / r / r;
    return rearranged(x, {channels, r, r, h, w}, {0, 3, 1, 4, 2}, {channels, h * r, w * r});
  };
}

}  // namespace

void define_joining(Library& library) {
  library.define("cat concat concatenate", cat);
  library.define("stack", stack);
  library.define("repeat", [](const Call& c) { return repeat(c.self(), c[1].sizes()); });
  library.define("tile", [](const Call& c) {
    const Shape times = c[1].sizes();
    const int64_t missing = std::max<int64_t>(c.self().rank() - std::ssize(times), 0);
    return repeat(c.self(), joined(Shape(missing, 1), times));
  });
  library.define("repeat_interleave", repeat_interleave);
  library.define("flip", flip);
  library.define("roll", roll);
  library.define("pixel_shuffle", pixel_shuffle(false));
  library.define("pixel_unshuffle", pixel_shuffle(true));

  library.define("pad", [](const Call& c) { return padded(c, c["mode"].text()); });
  library.define("constant_pad_nd", [](const Call& c) { return padded(c, "constant"); });
  library.define("reflection_pad1d reflection_pad2d reflection_pad3d",
                 [](const Call& c) { return padded(c, "reflect"); });
  library.define("replication_pad1d replication_pad2d replication_pad3d",
                 [](const Call& c) { return padded(c, "replicate"); });

  library.define("slice_scatter", [](const Call& c) {
    return with_slice(c.self(), slice_span(c), convert(c["src"].value(), c.self().dtype()));
  });
  library.define("select_scatter", [](const Call& c) {
    const Span span = select_span(c);
    const Value part = convert(c["src"].value(), c.self().dtype());
    require(part.rank() + 1 == c.self().rank(), "src must have one dimension less than the input");
    return with_slice(c.self(), span, insert_axis(part, span.axis));
  });
}

}  // namespace afterglow::aten
