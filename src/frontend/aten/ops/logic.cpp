// Comparisons, logic, bits and selection.
#include <limits>

#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A number is first rounded to the tensor's dtype.
Definition promoted(Fn fn, int left = 0, int right = 1) {
  return [=](const Call& c) {
    const DType dtype = common_type(c, {c[0], c[1]});
    return map(fn, {widened(as_value(c, c[left], dtype)), widened(as_value(c, c[right], dtype))});
  };
}

Value truth(const Call& c, int position) { return as_value(c, c[position], DType::Bool); }

Definition logical(Fn fn) {
  return [fn](const Call& c) { return map(fn, {truth(c, 0), truth(c, 1)}); };
}

/// A test of floats, which has one answer for all integers.
Definition classify(Value (*test)(Value), bool for_integers) {
  return [=](const Call& c) {
    const Value x = c.self();
    return is_float(x.dtype()) ? test(widened(x))
                               : full(c.graph(), {DType::Bool, x.shape()}, for_integers);
  };
}

Value where(const Call& c) {
  require<UnsupportedError>(c.has("other"), "the shape of its result depends on the data");
  const DType dtype = common_type(c, {c[1], c[2]});
  require(is_unsigned(c.self().dtype()), "the condition must be a bool tensor");
  return select(truth(c, 0), as_value(c, c[1], dtype), as_value(c, c[2], dtype));
}

Value masked_fill(const Call& c) {
  const Value fill = as_value(c, c["value"], c.self().dtype());
  require(fill.rank() == 0, "the value must have 0 dimensions");
  return select(c["mask"].value(), fill, c.self());
}

Definition triangle(bool lower) {
  return [lower](const Call& c) {
    const Value x = c.self();
    require(x.rank() >= 2, "the input must have at least 2 dimensions");
    const Value offset = coordinates(c.graph(), x.shape(), x.rank() - 1) -
                         coordinates(c.graph(), x.shape(), x.rank() - 2);
    const Value diagonal = as_value(c, c["diagonal"], DType::I64);
    return select(lower ? offset <= diagonal : offset >= diagonal, x, 0);
  };
}

}  // namespace

void define_logic(Library& library) {
  library.define("eq", promoted(Fn::Eq));
  library.define("ne not_equal", promoted(Fn::Ne));
  library.define("lt less", promoted(Fn::Lt));
  library.define("le less_equal", promoted(Fn::Le));
  library.define("gt greater", promoted(Fn::Lt, 1, 0));
  library.define("ge greater_equal", promoted(Fn::Le, 1, 0));

  library.define("bitwise_and __and__", promoted(Fn::And));
  library.define("bitwise_or __or__", promoted(Fn::Or));
  library.define("bitwise_xor __xor__", promoted(Fn::Xor));
  library.define("bitwise_left_shift __lshift__", promoted(Fn::Shl));
  library.define("bitwise_right_shift __rshift__", promoted(Fn::Shr));
  library.define("bitwise_not", [](const Call& c) { return ~c.self(); });

  library.define("logical_and", logical(Fn::And));
  library.define("logical_or", logical(Fn::Or));
  library.define("logical_xor", logical(Fn::Xor));
  library.define("logical_not", [](const Call& c) { return ~truth(c, 0); });

  library.define("isnan", classify(is_nan, false));
  library.define("isinf", classify([](Value x) { return equal(abs(x), kInfinity); }, false));
  library.define("isposinf", classify([](Value x) { return equal(x, kInfinity); }, false));
  library.define("isneginf", classify([](Value x) { return equal(x, -kInfinity); }, false));
  library.define("isfinite", classify([](Value x) { return abs(x) < kInfinity; }, true));

  library.define("where", [](const Call& c) -> Argument {
    if (c.has("self")) return where(c);
    require<UnsupportedError>(c.dialect().is_traced, "the shape of its result depends on the data");
    return c.run("aten::nonzero_numpy", {{"self", c[0]}});
  });
  library.define("masked_fill", masked_fill);
  library.define("tril", triangle(true));
  library.define("triu", triangle(false));
}

}  // namespace afterglow::aten
