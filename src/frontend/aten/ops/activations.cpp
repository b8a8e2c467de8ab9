#include <numbers>

#include "frontend/aten/dims.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

Value clamped(Value x, Scalar low, std::optional<Scalar> high) {
  require(x.dtype() != DType::Bool, "bool inputs are not supported");
  if (is_integer(x.dtype())) {
    low = std::max(low.to_int(), Scalar::lowest(x.dtype()).to_int());
    if (high) high = std::min(high->to_int(), Scalar::highest(x.dtype()).to_int());
  }
  const Value floored = maximum(widened(x), low);
  return convert(high ? minimum(floored, *high) : floored, x.dtype());
}

Value gelu(Value x, const Call& c) {
  using namespace std::numbers;
  const std::string form = c["approximate"] ? c["approximate"].text() : "none";
  if (form == "none") return x * 0.5 * (1 + map(Fn::Erf, {x * (1 / sqrt2)}));
  require(form == "tanh", "approximate must be 'none' or 'tanh', not '{}'", form);
  return x * 0.5 * (1 + tanh((x + x * x * x * 0.044715) * (sqrt2 * inv_sqrtpi)));
}

Value elu(Value x, double alpha, double scale, double input_scale) {
  return select(x > 0, x * scale, map(Fn::Expm1, {x * input_scale}) * (alpha * scale));
}

/// log(1 + x) for x >= 0, from the vector log. The quotient undoes the rounding of 1 + x.
Value log1p_positive(Value x) {
  const Value sum = 1 + x;
  const Value kept = sum - 1;
  return select(equal(kept, 0), x, log(sum) * select(equal(kept, x), 1, x / kept));
}

Value softplus(Value x, const Call& c) {
  const double beta = c["beta"].number();
  const Value scaled = x * beta;
  return select(scaled > c["threshold"].number(), x, log1p_positive(exp(scaled)) / beta);
}

Value prelu(Value x, const Call& c) {
  const Value weight = floating(c["weight"].value());
  Shape shape(x.rank(), 1);
  if (x.rank() > 1) shape[1] = numel(weight.shape());
  return select(x > 0, x, x * reshape(weight, shape));
}

Value glu(Value x, const Call& c) {
  require(x.rank() > 0, "a tensor of 0 dimensions cannot be halved");
  const int64_t axis = wrap_dim(c["dim"], x);
  require_sizes(c.graph(), same(x.size(axis) % 2, 0), "the halved dimension has the odd size {}",
                x.size(axis));
  const Expr half = x.size(axis) / 2;
  return slice(x, axis, 0, half) / (1 + exp(-slice(x, axis, half, half)));
}

/// Unlike other activations' parameters, it is rounded to a 16-bit tensor's dtype.
Value shrinking_width(const Call& c) {
  return widened(as_value(c, c["lambd"], c["self"].value().dtype()));
}

Value softshrink(Value x, const Call& c) {
  const double lambd = c["lambd"].number();
  require(0 <= lambd, "lambd must not be negative, but is {}", lambd);
  const Value width = shrinking_width(c);
  return select(abs(x) <= width, x * 0, select(x > 0, x - width, x + width));
}

/// The gradient of a function whose slope is 0 where it `is_flat`, and 1 elsewhere. PyTorch's
/// decompositions of these round their limits otherwise than its kernels.
Definition gradient(Value (*is_flat)(Value x, const Call& c)) {
  return [=](const Call& c) {
    const DType dtype = common_type(c, {c[0], c[1]});
    return select(is_flat(widened(c, c[1], dtype), c), 0, as_value(c, c[0], dtype));
  };
}

Value is_shrunk(Value x, const Call& c) { return abs(x) <= convert(shrinking_width(c), x.dtype()); }

Argument dropout(const Call& c) {
  const double p = c["p"].number();
  require(0 <= p && p <= 1, "the dropout probability must be between 0 and 1, not {}", p);
  require<UnsupportedError>(!c["train"].flag() || p == 0, "dropout is random in training mode");
  return c[0];
}

}  // namespace

void define_activations(Library& library) {
  const auto define = [&](std::string_view name, std::function<Value(Value, const Call&)> body) {
    library.define(name, on_floats(std::move(body)));
  };
  library.define("relu", [](const Call& c) { return clamped(c.self(), 0, std::nullopt); });
  library.define("relu6", [](const Call& c) { return clamped(c.self(), 0, 6); });
  library.define("hardtanh", [](const Call& c) {
    return clamped(c.self(), c["min_val"].scalar(), c["max_val"].scalar());
  });
  library.define("threshold", [](const Call& c) {
    const Value x = widened(c.self());
    return convert(select(x <= c["threshold"].scalar(), c["value"].scalar(), x), c.self().dtype());
  });
  define("leaky_relu",
         [](Value x, const Call& c) { return select(x > 0, x, x * c["negative_slope"].number()); });
  define("prelu", prelu);
  define("gelu", gelu);
  define("silu", [](Value x, const Call&) { return x / (1 + exp(-x)); });
  define("mish", [](Value x, const Call&) { return x * tanh(log1p_positive(exp(x))); });
  define("hardsigmoid", [](Value x, const Call&) { return clamp(x + 3, 0, 6) / 6; });
  define("hardswish", [](Value x, const Call&) { return x * clamp(x + 3, 0, 6) / 6; });
  define("softplus", softplus);
  define("log_sigmoid",
         [](Value x, const Call&) { return minimum(x, 0) - log1p_positive(exp(-abs(x))); });
  define("glu", glu);
  define("elu", [](Value x, const Call& c) {
    return elu(x, c["alpha"].number(), c["scale"].number(), c["input_scale"].number());
  });
  define("celu", [](Value x, const Call& c) {
    return elu(x, c["alpha"].number(), 1, 1 / c["alpha"].number());
  });
  define("selu",
         [](Value x, const Call&) { return elu(x, 1.6732632423543772, 1.0507009873554805, 1); });
  define("softshrink", softshrink);
  define("hardshrink", [](Value x, const Call& c) { return select(is_shrunk(x, c), 0, x); });
  library.define("hardshrink_backward softshrink_backward", gradient(is_shrunk));
  library.define("threshold_backward", gradient([](Value x, const Call& c) {
                   return x <= as_value(c, c["threshold"], x.dtype());
                 }));
  library.define("hardtanh_backward", gradient([](Value x, const Call& c) {
                   return (x <= as_value(c, c["min_val"], x.dtype())) |
                          (x >= as_value(c, c["max_val"], x.dtype()));
                 }));
  library.define("dropout feature_dropout alpha_dropout feature_alpha_dropout", dropout);
}

}  // namespace afterglow::aten
