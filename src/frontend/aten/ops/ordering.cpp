// Scans and sorting.
#include "frontend/aten/dims.h"
#include "frontend/aten/indices.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

Definition running(Op op) {
  return [op](const Call& c) {
    const DType dtype =
        c["dtype"].dtype_or(is_float(c.self().dtype()) ? c.self().dtype() : DType::I64);
    const Value x = at_least_1d(widened(c, c[0], dtype));
    return reshape(convert(along_axis(op, x, wrap_dim(c["dim"], x)), dtype), c.self().shape());
  };
}

/// The extreme so far, and the last position that had it or a NaN.
Definition running_extreme(bool largest) {
  return [largest](const Call& c) {
    const DType dtype = c.self().dtype();
    const auto ordered = [&](Value v) {
      if (largest) return v;
      return is_float(dtype) ? -v : ~v;
    };
    const Value x =
        ordered(at_least_1d(is_float(dtype) ? widened(c.self()) : convert(c.self(), DType::I64)));
    const int64_t axis = wrap_dim(c["dim"], x);
    const Value best = along_axis(Op::CumulativeMax, x, axis);
    const Value records =
        select(equal(x, best) | is_nan(x), coordinates(c.graph(), x.shape(), axis), 0);
    const Value positions = along_axis(Op::CumulativeMax, records, axis);
    // Read again, since the last of equal zeros gives its sign.
    const Value given = at_least_1d(c.self());
    return Argument::List{
        reshape(gather(given, indices_along(given, axis, positions)), c.self().shape()),
        reshape(positions, c.self().shape())};
  };
}

/// The first `count` values in order, or all of them, and their positions.
Argument::List sorted(const Call& c, bool descending, const Argument& count) {
  c.ignore({"stable", "sorted"});  // it always is
  const Value x = at_least_1d(c.self());
  const int64_t axis = wrap_dim(c["dim"], x);
  Attributes attributes{.descending = descending ? 1 : 0};
  if (count) {
    require_sizes(c.graph(), at_least(count.size(), 0) & at_most(count.size(), x.size(axis)),
                  "k is out of range");
    attributes.shape = {count.size()};
  }
  const int64_t last = x.rank() - 1;
  const Value order = move_axis(
      c.graph().add(Op::ArgSort, {move_axis(widened(x), axis, last)}, attributes), last, axis);
  const Shape shape = c.self().rank() == 0 ? Shape() : order.shape();
  return {reshape(gather(x, indices_along(x, axis, order)), shape), reshape(order, shape)};
}

}  // namespace

void define_ordering(Library& library) {
  library.define("cumsum", running(Op::CumulativeSum));
  library.define("cumprod", running(Op::CumulativeProd));
  library.define("cummax", running_extreme(true));
  library.define("cummin", running_extreme(false));
  library.define("sort", [](const Call& c) { return sorted(c, c["descending"].flag(), {}); });
  library.define("argsort", [](const Call& c) { return sorted(c, c["descending"].flag(), {})[1]; });
  library.define("topk", [](const Call& c) { return sorted(c, c["largest"].flag(), c["k"]); });
}

}  // namespace afterglow::aten
