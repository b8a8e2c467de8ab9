// New tensors, copies and conversions.
#include <cmath>

#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

Value filled(const Call& c, const TensorType& type, const Argument& fill) {
  const Value value = as_value(c, fill, type.dtype);
  require(value.rank() == 0, "the fill value must have 0 dimensions");
  return broadcast(value, type.shape);
}

/// Defines `name`, `name_like` and `new_name`. Without `fill` the value is an argument.
void define_filled(Library& library, std::string_view name, const Argument& fill) {
  const auto value = [fill](const Call& c) { return fill ? fill : c["fill_value"]; };
  library.define(name, [=](const Call& c) {
    const DType natural = fill ? c.default_float() : common_type(c, {value(c)});
    const DType dtype = c["dtype"].dtype_or(c["out"] ? c["out"].value().dtype() : natural);
    return filled(c, {dtype, c["size"].sizes()}, value(c));
  });
  library.define(fmt::format("{}_like", name), [=](const Call& c) {
    return filled(c, {c["dtype"].dtype_or(c.self().dtype()), c.self().shape()}, value(c));
  });
  library.define(fmt::format("new_{}", name), [=](const Call& c) {
    return filled(c, {c["dtype"].dtype_or(c.self().dtype()), c["size"].sizes()}, value(c));
  });
}

Value arange(const Call& c) {
  const auto bound = [&](std::string_view name, int64_t otherwise) -> Argument {
    const Argument& given = c[name];
    if (!given) return Expr(otherwise);
    return given.is<bool>() ? Expr(given.flag() ? 1 : 0) : given;
  };
  const Argument start = bound("start", 0);
  const Argument step = bound("step", 1);
  const Argument end = bound("end", 0);
  const DType natural = common_type(c, {start, end, step});
  const DType dtype = c["dtype"].dtype_or(natural);
  const Expr stride = truncate(Real(Fn::Ceil, {Real(Fn::Abs, {step.real()})}));
  require_sizes(c.graph(), at_least(step.is<Expr>() ? max(step.size(), -step.size()) : stride, 1),
                "the step must not be zero");

  Expr length;
  Expr span;  // in the step's direction, and negative if the exact one is
  if (is_float(natural)) {
    const Real distance(Fn::Add, {end.real(), Real(Fn::Mul, {start.real(), -1.0})});
    const Real steps(Fn::Div, {distance, step.real()});
    require(std::abs(steps.number().value_or(0)) < 0x1p62, "the range is not finite");
    length = truncate(Real(Fn::Ceil, {steps}));
    span = truncate(Real(Fn::Floor, {steps}));
  } else {
    const Expr direction = indicator(at_least(step.size(), 0)) * 2 - 1;
    span = (end.size() - start.size()) * direction;
    length = ceil_div(span, max(step.size() * direction, 1));
  }
  require_sizes(c.graph(), at_least(span, 0), "the bounds do not agree with the sign of the step");
  // A range of integers counts in integers, even if its length came from fractions.
  const DType exact = is_float(natural) && is_float(dtype) ? DType::F64 : DType::I64;
  const Value counts = convert(iota(c.graph(), length), exact);
  return convert(counts * as_value(c, step, exact) + as_value(c, start, exact), dtype);
}

/// The ends are first rounded to the dtype, and each half is counted from its own.
Value linspace(const Call& c) {
  const DType dtype = c["dtype"].dtype_or(c["out"] ? c["out"].value().dtype() : c.default_float());
  const DType exact = is_float(dtype) ? compute_type(dtype) : DType::F64;
  const Expr steps = c["steps"].size();
  const Value start = convert(as_value(c, c["start"], dtype), exact);
  const Value end = convert(as_value(c, c["end"], dtype), exact);
  const Value last = size_value(c.graph(), exact, max(steps - 1, 1));
  const Value step = (end - start) / last;
  const Value i = convert(iota(c.graph(), steps), exact);
  return convert(select(i < size_value(c.graph(), exact, max(steps / 2, 1)),
                        map(Fn::MulAdd, {step, i, start}), map(Fn::MulAdd, {step, i - last, end})),
                 dtype);
}

Value eye(const Call& c) {
  const Shape shape{c["n"].size(), c[c.has("m") ? "m" : "n"].size()};
  return convert(equal(coordinates(c.graph(), shape, 0), coordinates(c.graph(), shape, 1)),
                 c["dtype"].dtype_or(c.default_float()));
}

Argument to(const Call& c) {
  const Value x = c.self();
  const DType dtype = c["other"] ? c["other"].value().dtype() : c["dtype"].dtype_or(x.dtype());
  if (c["copy"].flag() || dtype != x.dtype()) return convert(x, dtype);
  return c["memory_format"] ? c[0].tensor().view_or_copy(x) : c[0];
}

}  // namespace

void define_creation(Library& library) {
  define_filled(library, "zeros", Expr(0));
  define_filled(library, "ones", Expr(1));
  define_filled(library, "empty", Expr(0));
  define_filled(library, "full", {});
  library.define("scalar_tensor", [](const Call& c) {
    return as_value(c, c[0], c["dtype"].dtype_or(c.default_float()));
  });
  library.define("empty_strided empty_permuted", [](const Call& c) {
    c.ignore({"stride", "physical_layout"});
    return filled(c, {c["dtype"].dtype_or(c.default_float()), c["size"].sizes()}, Expr(0));
  });
  library.define("arange", arange);
  library.define("linspace", linspace);
  library.define("eye", eye);
  library.define("_shape_as_tensor", [](const Call& c) {
    std::vector<Value> sizes{full(c.graph(), {DType::I64, {0}}, 0)};
    for (const Expr& size : c.self().shape()) sizes.push_back(iota(c.graph(), 1, size));
    return concat(std::move(sizes), 0);
  });

  library.define("fill", [](const Call& c) { return filled(c, c.self().type(), c["value"]); });
  library.define("zero", [](const Call& c) { return filled(c, c.self().type(), Expr(0)); });
  library.define("copy", [](const Call& c) {
    return broadcast(as_value(c, c["src"], c.self().dtype()), c.self().shape());
  });
  library.define("clone lift_fresh_copy", [](const Call& c) { return c.self(); });
  library.define("to type_as", to);
  library.define("_to_copy prims::convert_element_type", [](const Call& c) {
    return convert(c.self(), c["dtype"].dtype_or(c.self().dtype()));
  });

  // Export leaves these where the model converts a tensor. They speak of the traced example.
  library.define("_assert_tensor_metadata", [](const Call& c) {
    c.ignore({"a", "size", "stride", "dtype"});
    return Argument();
  });
}

}  // namespace afterglow::aten
