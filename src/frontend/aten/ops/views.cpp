// Operators whose result shares memory with their input.
#include "frontend/aten/views.h"

#include <algorithm>

#include "frontend/aten/dims.h"
#include "frontend/aten/indices.h"
#include "graph/control_flow.h"

namespace afterglow::aten {
namespace {

Tensor reshaped_view(const Tensor& x, const Shape& shape) {
  return x.view([shape](Value parent) { return checked_reshape(parent, shape); },
                [](Value parent, Value part) { return checked_reshape(part, parent.shape()); });
}

Tensor permuted_view(const Tensor& x, const Ints& permutation) {
  return x.view(
      [=](Value parent) { return transpose(parent, permutation); },
      [=](Value, Value part) { return transpose(part, inverse_permutation(permutation)); });
}

Value positions_of(Graph& graph, const Span& span) {
  return iota(graph, span.length) * size_value(graph, DType::I64, span.step) +
         size_value(graph, DType::I64, span.start);
}

Value sliced(Value x, const Span& span) {
  const auto& [axis, start, length, step] = span;
  if (step.is_constant()) return slice(x, axis, start, length, step.value());
  return take(x, axis, positions_of(x.graph(), span));
}

Tensor sliced_view(const Tensor& x, const Span& span) {
  return x.view([span](Value parent) { return sliced(parent, span); },
                [span](Value parent, Value part) { return with_slice(parent, span, part); });
}

/// Only merging axes can need a copy.
Tensor reshaped(const Tensor& x, const Shape& shape) {
  const Value result = checked_reshape(x.value(), shape);
  if (numel(shape) != numel(x.value().shape())) return x.view_or_copy(result);
  const auto merges = [](const ReshapeGroup& group) { return group.from.size() > 1; };
  if (numel(shape) != 0 && std::ranges::any_of(reshape_groups(x.value().shape(), shape), merges)) {
    return x.view_or_copy(result);
  }
  return reshaped_view(x, shape);
}

/// Works out the size given as -1, if there is one.
Shape resolved(Graph& graph, Shape shape, const Expr& elements) {
  const auto unknown = std::ranges::find(shape, -1);
  if (unknown == shape.end()) return shape;
  const Shape asked = shape;
  *unknown = 1;
  for (const Expr& size : shape)
    require_sizes(graph, at_least(size, 1), "shape {} is ambiguous or invalid", asked);
  *unknown = elements / numel(shape);
  return shape;
}

Shape spliced(const Shape& shape, int64_t first, int64_t last, const Shape& middle) {
  return joined(joined(Shape(shape.begin(), shape.begin() + first), middle),
                trimmed(shape, last + 1, 0));
}

Tensor flatten(const Call& c) {
  const Value x = at_least_1d(c.self());
  const int64_t first = wrap_dim(c["start_dim"], x);
  const int64_t last = wrap_dim(c["end_dim"], x);
  require(first <= last, "start_dim cannot come after end_dim");
  const Expr size = numel(pick(x.shape(), axis_range(first, last + 1)));
  return reshaped(c[0].tensor(), spliced(x.shape(), first, last, {size}));
}

Tensor unflatten(const Call& c) {
  const Value x = at_least_1d(c.self());
  const int64_t axis = wrap_dim(c["dim"], x);
  const Shape sizes = resolved(c.graph(), c["sizes"].sizes(), x.size(axis));
  require_sizes(c.graph(), same(numel(sizes), x.size(axis)), "sizes {} do not multiply up to {}",
                sizes, x.size(axis));
  return reshaped_view(c[0].tensor(), spliced(x.shape(), axis, axis, sizes));
}

Tensor squeeze(const Call& c) {
  const Value x = c.self();
  Ints axes = c.has("dim") ? wrap_dims(c["dim"], x) : axis_range(0, x.rank());
  std::erase_if(axes, [&](int64_t axis) {
    const Expr& size = x.size(axis);
    require<UnsupportedError>(size.is_constant() || always_lt(1, size),
                              "whether it removes dimension {} depends on the size, unless "
                              "fallback=False excludes a size of 1",
                              axis);
    return size != 1;
  });
  return reshaped_view(c[0].tensor(), remove_axes(x, axes).shape());
}

Tensor swapped(const Call& c, int64_t a, int64_t b) {
  const int64_t rank = c.self().rank();
  Ints permutation = axis_range(0, rank);
  a = wrap_dim(a, rank);
  b = wrap_dim(b, rank);
  if (a != b) std::swap(permutation[a], permutation[b]);
  return permuted_view(c[0].tensor(), permutation);
}

Tensor movedim(const Call& c) {
  const Value x = c.self();
  const Ints sources = wrap_dims(c["source"], x);
  const Ints targets = wrap_dims(c["destination"], x);
  require(sources.size() == targets.size(), "source and destination differ in length");
  Ints others = axis_range(0, x.rank());
  std::erase_if(others, [&](int64_t axis) { return std::ranges::count(sources, axis) > 0; });
  Ints permutation(x.rank(), -1);
  for (size_t i = 0; i < sources.size(); ++i) permutation[targets[i]] = sources[i];
  auto next = others.begin();
  for (int64_t& axis : permutation) {
    if (axis < 0) axis = *next++;
  }
  return permuted_view(c[0].tensor(), permutation);
}

Tensor expanded(const Tensor& x, Shape shape) {
  const Value aligned = with_rank(x.value(), std::ssize(shape));
  for (int64_t axis = aligned.rank() - x.value().rank(); axis < aligned.rank(); ++axis) {
    if (shape[axis] == -1) shape[axis] = aligned.size(axis);
  }
  if (shape == aligned.shape()) return reshaped_view(x, shape);
  return x.view([shape](Value parent) { return broadcast(parent, shape); }, nullptr);
}

int64_t sliced_axis(const Call& c) {
  require<IndexError>(c.self().rank() > 0, "a tensor of 0 dimensions cannot be indexed");
  return wrap_dim(c["dim"], c.self());
}

/// Counts a negative position from the end, even if its sign shows only at run time.
Expr from_start(const Expr& position, const Expr& size) {
  return position + size * indicator(at_most(position, -1));
}

Tensor selected(const Tensor& x, const Span& span) {
  const Tensor part = sliced_view(x, span);
  return reshaped_view(part, remove_axes(part.value(), {span.axis}).shape());
}

Tensor narrow(const Call& c) {
  const int64_t axis = sliced_axis(c);
  const Expr size = c.self().size(axis);
  const Expr length = c["length"].size();
  const bool is_from_data = c["start"].is<Tensor>();
  if (is_from_data && !c.dialect().is_traced) {
    const Value first = wrapped(reshape(index_tensor(c["start"]), {}), size);
    return c[0].tensor().view_or_copy(take(c.self(), axis, first + iota(c.graph(), length)));
  }
  const Expr given =
      is_from_data ? bind_size(index_tensor(c["start"]), "start", {}) : c["start"].size();
  const Expr start = from_start(given, size);
  require_sizes<IndexError>(c.graph(), at_least(start, 0) & at_most(start, size),
                            "start {} is out of range", given);
  require_sizes(c.graph(), at_most(start + length, size),
                "start ({}) + length ({}) exceeds dimension size ({})", start, length, size);
  return sliced_view(c[0].tensor(), {axis, start, length});
}

Argument::List pieces(const Call& c, const Shape& lengths) {
  const int64_t axis = sliced_axis(c);
  Argument::List parts;
  Expr start;
  for (const Expr& length : lengths) {
    require_sizes(c.graph(), at_least(length, 0), "the size of a piece is negative");
    parts.emplace_back(sliced_view(c[0].tensor(), {axis, start, length}));
    start += length;
  }
  require_sizes(c.graph(), same(start, c.self().size(axis)), "the sizes {} do not add up to {}",
                lengths, c.self().size(axis));
  return parts;
}

/// How many results there are. Where that varies, the front end says how many it has traced.
int64_t piece_count(const Call& c, const Expr& count) {
  const int64_t fixed = (c["pieces"] && !count.is_constant() ? c["pieces"].size() : count).value();
  require_sizes(c.graph(), same(count, fixed), "the number of results changes");
  return fixed;
}

/// An empty axis gives `when_empty` pieces.
Argument::List equal_pieces(const Call& c, const Expr& length, int64_t when_empty) {
  const Expr size = c.self().size(sliced_axis(c));
  require_sizes(c.graph(), at_least(length, 1) | same(size, 0),
                "the size of a piece must be positive");
  const Expr is_empty = indicator(at_most(size, 0));
  const int64_t count = piece_count(c, ceil_div(size, max(length, 1)) + is_empty * when_empty);
  Shape lengths(count - 1, length);
  lengths.push_back(size - length * (count - 1));
  return pieces(c, lengths);
}

Argument::List chunk(const Call& c) {
  const int64_t chunks = c["chunks"].integer();
  require(chunks > 0, "the number of chunks must be positive");
  return equal_pieces(c, ceil_div(c.self().size(sliced_axis(c)), chunks), chunks);
}

Argument::List unbind(const Call& c) {
  const int64_t axis = sliced_axis(c);
  const int64_t count = piece_count(c, c.self().size(axis));
  Argument::List parts;
  for (int64_t i = 0; i < count; ++i) {
    parts.emplace_back(selected(c[0].tensor(), {axis, i, 1}));
  }
  return parts;
}

}  // namespace

Span slice_span(const Call& c) {
  const int64_t axis = sliced_axis(c);
  const Expr& size = c.self().size(axis);
  require_sizes(c.graph(), at_least(c["step"].size(), 1), "the step of a slice must be positive");
  const Expr step = max(c["step"].size(), 1);
  const auto bound = [&](const Argument& given, const Expr& otherwise) {
    if (!given) return otherwise;
    const Expr at = given.size();
    if (at.range().low >= Range::kInfinity) return size;  // how an open end is spelled
    if (at.range().high <= -Range::kInfinity) return Expr(0);
    return max(from_start(at, size), 0);
  };
  // A start beyond the end stays there, since nothing is read then, and clamps cost index work.
  const Expr start = bound(c["start"], 0);
  const Expr extent = max(min(bound(c["end"], size), size) - start, 0);
  return {axis, start, ceil_div(extent, step), step};
}

Span select_span(const Call& c) {
  const int64_t axis = sliced_axis(c);
  const Expr size = c.self().size(axis);
  const Expr index = c["index"].size();
  const Expr position = from_start(index, size);
  require_sizes<IndexError>(c.graph(), at_least(position, 0) & at_most(position, size - 1),
                            "index {} is out of range for dimension {} of size {}", index, axis,
                            size);
  return {axis, position, 1};
}

Value with_slice(Value whole, const Span& span, Value part) {
  const auto& [axis, start, length, step] = span;
  require(part.dtype() == whole.dtype(), "expected a part of dtype {}, got {}",
          long_name(whole.dtype()), long_name(part.dtype()));
  part = conformed(part, replaced(whole.shape(), axis, length));
  if (length == 0) return whole;
  if (step.is_constant()) return update(whole, axis, start, part, step.value());
  const Value changed = scatter(Op::Scatter, move_axis(whole, axis, 0),
                                {positions_of(whole.graph(), span)}, move_axis(part, axis, 0));
  return move_axis(changed, 0, axis);
}

void define_views(Library& library) {
  library.define_view("alias detach lift_fresh resolve_conj resolve_neg",
                      [](const Call& c) { return c[0]; });
  library.define("contiguous", [](const Call& c) { return c[0].tensor().view_or_copy(c.self()); });

  library.define("view _unsafe_view", [](const Call& c) {
    require<UnsupportedError>(c.has("size"), "viewing bits as another dtype is not implemented");
    return reshaped_view(c[0].tensor(),
                         resolved(c.graph(), c["size"].sizes(), numel(c.self().shape())));
  });
  // For front ends that know two sizes to be equal.
  library.define("afterglow::conform", [](const Call& c) {
    const Shape traced = c["size"].sizes();
    const std::string& source = c.graph().origin().source;
    for (int64_t axis = 0; axis < std::min(c.self().rank(), std::ssize(traced)); ++axis) {
      const Condition fits = same(c.self().size(axis), traced[axis]);
      if (never_holds(fits)) continue;  // which is reported below
      c.graph().add_condition(
          {fits.margin, fmt::format("{} (the model relies on a shape at {})", fits.text,
                                    source.substr(source.rfind('/') + 1))});
    }
    return c[0].tensor().view(
        [traced](Value parent) { return conformed(parent, traced); },
        [](Value parent, Value part) { return conformed(part, parent.shape()); });
  });
  library.define("view_as",
                 [](const Call& c) { return reshaped_view(c[0].tensor(), c[1].value().shape()); });
  library.define("reshape", [](const Call& c) {
    return reshaped(c[0].tensor(), resolved(c.graph(), c[1].sizes(), numel(c.self().shape())));
  });
  library.define("reshape_as",
                 [](const Call& c) { return reshaped(c[0].tensor(), c[1].value().shape()); });
  library.define("flatten", [](const Call& c) { return flatten(c); });
  library.define("unflatten", [](const Call& c) { return unflatten(c); });
  library.define_view("squeeze", squeeze);
  library.define_view("unsqueeze", [](const Call& c) {
    const int64_t axis = wrap_dim(c["dim"].integer(), c.self().rank() + 1);
    return reshaped_view(c[0].tensor(), insert_axis(c.self(), axis).shape());
  });

  library.define("permute", [](const Call& c) {
    return permuted_view(c[0].tensor(), wrap_dims(c[1], c.self()));
  });
  library.define_view("transpose swapaxes swapdims",
                      [](const Call& c) { return swapped(c, c[1].integer(), c[2].integer()); });
  library.define_view("t", [](const Call& c) {
    require(c.self().rank() <= 2, "expected at most 2 dimensions, got {}", c.self().rank());
    return swapped(c, 0, -1);
  });
  library.define("mT", [](const Call& c) { return swapped(c, c.self().rank() == 0 ? 0 : -2, -1); });
  library.define("numpy_T", [](const Call& c) {
    const Ints axes = axis_range(0, c.self().rank());
    return permuted_view(c[0].tensor(), {axes.rbegin(), axes.rend()});
  });
  library.define("movedim moveaxis", movedim);

  library.define("expand broadcast_to", [](const Call& c) {
    c.ignore({"implicit"});
    return expanded(c[0].tensor(), c["size"].sizes());
  });
  library.define("expand_as",
                 [](const Call& c) { return expanded(c[0].tensor(), c[1].value().shape()); });

  library.define("broadcast_tensors", [](const Call& c) {
    Shape shape;
    for (const Value x : c[0].values()) shape = broadcast_shapes(shape, x.shape());
    Argument::List views;
    for (const Argument& x : c[0].list()) views.emplace_back(expanded(x.tensor(), shape));
    return views;
  });

  library.define("slice", [](const Call& c) { return sliced_view(c[0].tensor(), slice_span(c)); });
  library.define("select", [](const Call& c) { return selected(c[0].tensor(), select_span(c)); });
  library.define("narrow", narrow);
  library.define("split unsafe_split split_with_sizes unsafe_split_with_sizes", [](const Call& c) {
    c.ignore({"pieces"});
    return c[1].is<Expr>() ? equal_pieces(c, c[1].size(), 1) : pieces(c, c[1].sizes());
  });
  library.define("chunk unsafe_chunk", chunk);
  library.define("unbind", unbind);
}

}  // namespace afterglow::aten
