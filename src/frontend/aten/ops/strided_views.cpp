// Views that no slice or transpose describes. They are read by a gather and written by a scatter.
#include "frontend/aten/dims.h"

namespace afterglow::aten {
namespace {

struct Diagonal {
  Diagonal(Value x, int64_t offset, int64_t first, int64_t second) {
    to_front = {wrap_dim(first, x.rank()), wrap_dim(second, x.rank())};
    require(to_front[0] != to_front[1], "the diagonal's dimensions cannot be the same");
    starts = {std::max<int64_t>(-offset, 0), std::max<int64_t>(offset, 0)};
    length = max(min(x.size(to_front[0]) - starts[0], x.size(to_front[1]) - starts[1]), 0);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (axis != to_front[0] && axis != to_front[1]) to_front.push_back(axis);
    }
  }

  explicit Diagonal(const Call& c)
      : Diagonal(c.self(), c["offset"].integer(), c["dim1"].integer(), c["dim2"].integer()) {}

  std::vector<Value> indices(Graph& graph) const {
    return {iota(graph, length, starts[0]), iota(graph, length, starts[1])};
  }

  Value read(Value x) const {
    return move_axis(gather(transpose(x, to_front), indices(x.graph())), 0, x.rank() - 2);
  }

  Value write(Value x, Value part) const {
    const Value updates = move_axis(convert(part, x.dtype()), part.rank() - 1, 0);
    return transpose(scatter(Op::Scatter, transpose(x, to_front), indices(x.graph()), updates),
                     inverse_permutation(to_front));
  }

  Ints to_front;
  Ints starts;
  Expr length;
};

Tensor unfold(const Call& c) {
  const int64_t axis = wrap_dim(c["dimension"], c.self());
  const Expr size = c["size"].size();
  const int64_t step = c["step"].integer();
  require<UnsupportedError>(c.self().rank() > 0, "the tensor has no dimensions");
  require(step > 0, "the step must be positive");
  require_sizes(c.graph(), at_least(size, 0) & at_most(size, c.self().size(axis)),
                "windows of size {} and step {} do not fit", size, step);
  // A window is some chunks of one step each. Copies of a row of chunks, end to end and cut into
  // rows that are one longer, each start one chunk later.
  const auto read = [=](Value given) {
    const int64_t last = given.rank() - 1;
    const Value x = move_axis(given, axis, last);
    const auto reshaped = [&](Value y, const Shape& inner) {
      return reshape(y, joined(trimmed(x.shape(), 0, 1), inner));
    };
    const Expr& length = x.size(last);
    const int64_t chunk = std::clamp<int64_t>(length.range().high, 1, step);
    const Expr windows = (length - size) / step + 1;
    const Expr span = ceil_div(size, chunk);
    const Expr row = (windows + span - 1) * chunk;
    const Value whole =
        always_le(row, length) || size % chunk == 0
            ? x
            : pad(x, Shape(x.rank()), replaced(Shape(x.rank()), last, chunk - 1), 0);
    const Value once = insert_axis(slice(whole, last, 0, row), last);
    const Value copies =
        reshaped(broadcast(once, replaced(once.shape(), last, span + 1)), {(span + 1) * row});
    const Value shifted =
        reshaped(slice(copies, last, 0, span * (row + chunk)), {span, windows + span, chunk});
    const Value chunks = swap_axes(slice(shifted, last + 1, 0, windows), last, last + 1);
    return move_axis(slice(reshaped(chunks, {windows, span * chunk}), last + 1, 0, size), last,
                     axis);
  };
  return c[0].tensor().view(read, nullptr);
}

/// Only a front end knows how the input lies in its storage. If it fills that, the extra argument
/// `memory_order` lists its axes from the outermost.
Tensor strided_view(const Call& c, const Tensor& whole) {
  require<UnsupportedError>(c.has("memory_order"),
                            "its input is the caller's tensor, or only a part of a storage");
  const Argument ordered = c.run("aten::permute", {{"self", whole}, {"dims", c["memory_order"]}});
  const Argument storage = c.run(
      "aten::view", {{"self", ordered}, {"size", Argument::List{numel(whole.value().shape())}}});
  const Shape shape = c["size"].sizes();
  const Shape strides = c["stride"].sizes();
  Value positions =
      size_value(c.graph(), DType::I64, c["storage_offset"] ? c["storage_offset"].size() : 0);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    positions = positions + coordinates(c.graph(), shape, axis) *
                                size_value(c.graph(), DType::I64, strides.at(axis));
  }
  return storage.tensor().view(
      [=](Value x) { return gather(x, {positions}); },
      [=](Value x, Value part) { return scatter(Op::Scatter, x, {positions}, part); });
}

}  // namespace

void define_strided_views(Library& library) {
  library.define("diagonal", [](const Call& c) {
    const Diagonal diagonal(c);
    return c[0].tensor().view(std::bind_front(&Diagonal::read, diagonal),
                              std::bind_front(&Diagonal::write, diagonal));
  });
  library.define("diagonal_scatter", [](const Call& c) {
    const Diagonal diagonal(c);
    const Shape others = pick(c.self().shape(), trimmed(diagonal.to_front, 2, 0));
    return diagonal.write(c.self(), conformed(c["src"].value(), joined(others, {diagonal.length})));
  });
  library.define("unfold", unfold);
  library.define_traced("as_strided", [](const Call& c) { return strided_view(c, c[0].tensor()); });
  library.define_traced("as_strided_scatter", [](const Call& c) {
    const Tensor whole(c.self());
    const Tensor part = strided_view(c, whole);
    part.write(broadcast(convert(c["src"].value(), c.self().dtype()), part.value().shape()));
    return whole;
  });
}

}  // namespace afterglow::aten
