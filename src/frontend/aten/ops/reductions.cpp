#include <cmath>

#include "frontend/aten/dims.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

/// The arguments dim and keepdim. No dims, or an empty list of them, means all.
struct Reduction {
  explicit Reduction(const Call& c)
      : axes(wrap_dims(c["dim"], c.self())), keep(c["keepdim"].flag()) {
    if (axes.empty()) axes = axis_range(0, c.self().rank());
  }

  Value shaped(Value reduced, DType dtype) const {
    return convert(keep ? reduced : remove_axes(reduced, axes), dtype);
  }

  void require_elements(Value x) const {
    for (const int64_t axis : axes) {
      require_sizes<IndexError>(x.graph(), at_least(x.size(axis), 1),
                                "a reduced dimension has size 0");
    }
  }

  Ints axes;
  bool keep;
};

Definition arithmetic(Op op, Op for_bools) {
  return [=](const Call& c) {
    const Reduction r(c);
    const DType dtype =
        c["dtype"].dtype_or(is_float(c.self().dtype()) ? c.self().dtype() : DType::I64);
    const Value x = widened(c, c[0], dtype);
    return r.shaped(reduce(dtype == DType::Bool ? for_bools : op, x, r.axes), dtype);
  };
}

Value extreme(const Call& c, Op op) {
  const Reduction r(c);
  r.require_elements(c.self());
  return r.shaped(reduce(op, widened(c.self()), r.axes), c.self().dtype());
}

/// The first position of the extreme, or of a NaN if there is one.
Value position_of_extreme(const Call& c, Op op) {
  const Reduction r(c);
  const Value x = widened(c.self());
  r.require_elements(x);
  Shape along(x.rank(), 1);
  for (const int64_t axis : r.axes) along[axis] = x.size(axis);
  const Value positions = reshape(iota(c.graph(), numel(along)), along);
  const Value wins = equal(x, reduce(op, x, r.axes)) | is_nan(x);
  const Value first =
      reduce(Op::ReduceMin, select(wins, positions, Scalar::highest(DType::I64)), r.axes);
  return r.shaped(first, DType::I64);
}

Definition max_or_min(Op op) {
  return [op](const Call& c) -> Argument {
    if (c.has("other")) {
      const DType dtype = common_type(c, {c[0], c[1]});
      return convert(map(combiner(op), {widened(c, c[0], dtype), widened(c, c[1], dtype)}), dtype);
    }
    if (!c.has("dim")) return extreme(c, op);
    return Argument::List{extreme(c, op), position_of_extreme(c, op)};
  };
}

Definition any_or_all(Op op) {
  return [op](const Call& c) {
    Reduction r(c);
    if (c["dim"] && c["dim"].sizes().empty()) r.axes.clear();  // here an empty list means none
    const DType dtype = c.self().dtype() == DType::U8 ? DType::U8 : DType::Bool;
    return r.shaped(reduce(op, convert(c.self(), DType::Bool), r.axes), dtype);
  };
}

Value average(const Call& c) {
  const Reduction r(c);
  const DType dtype = c["dtype"].dtype_or(c.self().dtype());
  return r.shaped(mean(floating(convert(c.self(), dtype)), r.axes), dtype);
}

Definition variance(bool take_root, bool with_mean) {
  return [=](const Call& c) -> Argument {
    const Reduction r(c);
    const Value x = floating(c.self());
    const Argument& given = c[c.has("unbiased") ? "unbiased" : "correction"];
    const Value count = size_value(c.graph(), x.dtype(), numel(pick(x.shape(), r.axes)));
    const Value centre = mean(x, r.axes);
    const Value deviation = x - centre;
    const Value spread =
        sum(deviation * deviation, r.axes) / maximum(count - (given ? given.number() : 1), 0);
    const Value result = r.shaped(take_root ? sqrt(spread) : spread, c.self().dtype());
    if (!with_mean) return result;
    return Argument::List{result, r.shaped(centre, c.self().dtype())};
  };
}

Value logsumexp(const Call& c) {
  const Reduction r(c);
  const DType dtype = common_float_type(c, {c[0]});
  const Value x = widened(c, c[0], dtype);
  const Value largest = reduce(Op::ReduceMax, x, r.axes);
  const Value shift = select(equal(abs(largest), Scalar::highest(x.dtype())), 0, largest);
  return r.shaped(log(sum(exp(x - shift), r.axes)) + shift, dtype);
}

Value norm_of_order(Value x, double order, const Ints& axes) {
  if (order == 2) return sqrt(sum(x * x, axes));
  if (order == 1) return sum(abs(x), axes);
  if (order == 0.5) {
    const Value roots = sum(sqrt(abs(x)), axes);
    return roots * roots;
  }
  if (order == 0) return sum(convert(not_equal(x, 0), x.dtype()), axes);
  if (!std::isinf(order))
    return map(Fn::Pow, {sum(map(Fn::Pow, {abs(x), order}), axes), 1 / order});
  return order > 0 ? maximum(reduce(Op::ReduceMax, abs(x), axes), 0)
                   : reduce(Op::ReduceMin, abs(x), axes);
}

Value vector_norm(const Call& c) {
  const Reduction r(c);
  const Argument& given = c[c.has("ord") ? "ord" : "p"];
  const double order = given ? given.number() : 2;
  const DType dtype = c["dtype"].dtype_or(c.self().dtype());
  const Value x = floating(convert(c.self(), dtype));
  if (order < 0) r.require_elements(x);
  return r.shaped(norm_of_order(x, order, r.axes), dtype);
}

}  // namespace

void define_reductions(Library& library) {
  library.define("sum", arithmetic(Op::ReduceSum, Op::ReduceMax));
  library.define("prod", arithmetic(Op::ReduceProd, Op::ReduceMin));
  library.define("mean", average);
  library.define("any", any_or_all(Op::ReduceMax));
  library.define("all", any_or_all(Op::ReduceMin));

  library.define("amax", [](const Call& c) { return extreme(c, Op::ReduceMax); });
  library.define("amin", [](const Call& c) { return extreme(c, Op::ReduceMin); });
  library.define("aminmax", [](const Call& c) {
    return Argument::List{extreme(c, Op::ReduceMin), extreme(c, Op::ReduceMax)};
  });
  library.define("argmax", [](const Call& c) { return position_of_extreme(c, Op::ReduceMax); });
  library.define("argmin", [](const Call& c) { return position_of_extreme(c, Op::ReduceMin); });
  library.define("max", max_or_min(Op::ReduceMax));
  library.define("min", max_or_min(Op::ReduceMin));

  library.define("var", variance(false, false));
  library.define("std", variance(true, false));
  library.define("var_mean", variance(false, true));
  library.define("std_mean", variance(true, true));
  library.define("logsumexp", logsumexp);
  library.define("linalg_vector_norm norm frobenius_norm", vector_norm);
}

}  // namespace afterglow::aten
