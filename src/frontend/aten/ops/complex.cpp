// Complex tensors: how they are made and taken apart, and their arithmetic.
#include "frontend/aten/complex.h"

#include <algorithm>
#include <ranges>

#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

/// The imaginary part of data, which is zero for real data.
Argument imaginary_of(const Argument& data) {
  if (data.is<Argument::List>()) {
    Argument::List parts;
    for (const Argument& item : data.list()) parts.push_back(imaginary_of(item));
    return parts;
  }
  if (!data || data.has_complex()) return data.imaginary_part();
  if (!data.is<Tensor>()) return data.is<double>() ? Argument(0.0) : Expr(0);
  return full(data.value().graph(), data.value().type(), 0);
}

Argument paired(const Argument& real, const Argument& imaginary) {
  if (real.is<Tensor>()) {
    const Shape shape = real.value().shape();  // a mask has been counted once for each part
    const bool fits = imaginary.value().shape() == shape;
    return Tensor::complex(real.tensor(),
                           fits ? imaginary.tensor() : Tensor(conformed(imaginary.value(), shape)));
  }
  Argument::List pairs;
  for (size_t i = 0; i < real.list().size(); ++i)
    pairs.push_back(paired(real.list()[i], imaginary.list()[i]));
  return pairs;
}

/// For an operator that is linear in the arguments `data`, so that it does the same to each part.
Argument by_parts(const Call& c, const std::string& name, const std::vector<std::string>& data) {
  // Where the complex tensor only gives a shape, as in `x.view_as(z)`, the result is real.
  const bool is_shaped_by_other = name.ends_with("_as") && !c[0].has_complex();
  std::vector<NamedArgument> real = c.all_arguments();
  std::vector<NamedArgument> imaginary = real;
  for (size_t i = 0; i < real.size(); ++i) {
    const Argument given = real[i].value;
    const bool is_data = std::ranges::count(data, real[i].name) > 0;
    require<UnsupportedError>(is_data || !given.is<std::complex<double>>(), "its {} is complex",
                              real[i].name);
    real[i].value = given.real_part();
    imaginary[i].value = is_data ? imaginary_of(given) : real[i].value;
  }
  const Argument real_result = c.run(name, real);
  const bool keeps_parts = !is_shaped_by_other && (!c["dtype"] || c["dtype"].has_complex());
  return keeps_parts ? paired(real_result, c.run(name, imaginary)) : real_result;
}

void define_linear(Library& library, std::string_view names, const std::vector<std::string>& data) {
  for (const auto word : std::views::split(names, ' ')) {
    std::string name(word.begin(), word.end());
    if (name.find("::") == std::string::npos) name.insert(0, "aten::");
    library.define_complex(name, [=](const Call& c) { return by_parts(c, name, data); });
  }
}

/// Whether the result is complex is up to the dtype that is asked for.
Argument converted(const Call& c) {
  const Argument& like = c[c.has("other") ? "other" : "dtype"];
  const bool is_complex = like ? like.has_complex() : c[0].has_complex();
  const Argument part = like.real_part();
  const DType dtype = part.is<Tensor>() ? part.value().dtype() : part.dtype_or(c.self().dtype());
  c.ignore({"copy"});
  Complex x = complex_of(c[0].tensor());
  if (dtype == DType::Bool) return not_equal(x.real, 0) | not_equal(x.imaginary_or_zeros(), 0);
  const bool stays = dtype == x.real.dtype() && is_complex == c[0].has_complex();
  if (stays && c.has("copy") && !c["copy"].flag()) return c[0];
  x = x.each([&](Value value) { return convert(value, dtype); });
  return is_complex ? Argument(x.tensor()) : x.real;
}

/// The first two arguments, in the dtype of their result.
std::pair<Complex, Complex> operands(const Call& c) {
  DType dtype = common_float_type(c, {c[0].real_part(), c[1].real_part()});
  require<UnsupportedError>(!is_half(dtype),
                            "complex numbers of 16-bit floats are not implemented");
  const auto read = [&](const Argument& x) {
    return Complex{as_value(c, x.real_part(), dtype),
                   x.has_complex() ? as_value(c, x.imaginary_part(), dtype) : Value()};
  };
  return {read(c[0]), read(c[1])};
}

Complex self_of(const Call& c) { return complex_of(c[0].tensor()); }

/// In float64 the squares of float32 cannot overflow, and larger ones are scaled.
Value magnitude(const Complex& z) {
  if (z.real.dtype() == DType::F32) {
    const Complex wide = z.each([](Value part) { return convert(part, DType::F64); });
    return convert(sqrt(wide.real * wide.real + wide.imaginary * wide.imaginary), DType::F32);
  }
  const Value large = maximum(abs(z.real), abs(z.imaginary));
  const Value ratio = minimum(abs(z.real), abs(z.imaginary)) / large;
  return select(equal(large, 0) | equal(large, INFINITY), large, large * sqrt(ratio * ratio + 1));
}

Value angle(const Complex& z) { return map(Fn::Atan2, {z.imaginary_or_zeros(), z.real}); }

/// Smith's method, which keeps the divisor's squares from overflowing.
Complex quotient(const Complex& a, const Complex& b) {
  if (!b.imaginary) return a.each([&](Value part) { return part / b.real; });
  const Value is_wide = abs(b.real) >= abs(b.imaginary);
  const Value large = select(is_wide, b.real, b.imaginary);
  const Value small = select(is_wide, b.imaginary, b.real);
  const Value ratio = select(equal(large, 0), 0, small / large);
  const Value divisor = select(equal(large, 0), 0, large + small * ratio);
  const Complex turned = a * Complex{select(is_wide, 1, ratio), -select(is_wide, ratio, 1)};
  return turned.each([&](Value part) { return part / divisor; });
}

/// The larger part is a sum of terms with one sign, and the other follows from it.
Complex square_root(const Complex& z) {
  const Value large = sqrt(magnitude(z) / 2 + abs(z.real) / 2);
  const Value small = select(equal(large, 0), 0, abs(z.imaginary) / (large * 2));
  const Value height = select(z.real < 0, large, small);
  const Value is_below = (z.imaginary < 0) | (1 / z.imaginary < 0);  // also for -0
  return {select(z.real < 0, small, large), select(is_below, -height, height)};
}

Value are_equal(const Call& c) {
  const auto [a, b] = operands(c);
  return equal(a.real, b.real) & equal(a.imaginary_or_zeros(), b.imaginary_or_zeros());
}

Tensor complex_power(const Call& c) {
  constexpr int kMostFactors = 4;
  const auto [base, exponent] = operands(c);
  const std::optional<Scalar> fixed =
      c[1].is<Tensor>() || exponent.imaginary ? std::nullopt : as_scalar(exponent.real);
  for (int factors = 1; fixed && factors <= kMostFactors; ++factors) {
    if (fixed->to_double() != factors) continue;
    Complex result = base;
    for (int i = 1; i < factors; ++i) result = result * base;
    return result.tensor();
  }
  if (fixed && base.imaginary && fixed->to_double() == 0)
    return Complex{full(c.graph(), base.real.type(), 1)}.tensor();
  if (fixed && base.imaginary && fixed->to_double() == 0.5) return square_root(base).tensor();
  require<UnsupportedError>(!exponent.imaginary && base.imaginary, "the exponent is complex");
  return from_polar(map(Fn::Pow, {magnitude(base), exponent.real}), angle(base) * exponent.real)
      .tensor();
}

Definition multiplying(const std::string& name) {
  return [name](const Call& c) {
    require(c[0].has_complex() && c[1].has_complex(), "expected two complex tensors");
    const std::vector<NamedArgument> given = c.all_arguments();
    return product(complex_of(c[0].tensor()), complex_of(c[1].tensor()),
                   [&](Value a, Value b) {
                     return c.run(name, {{given[0].name, a}, {given[1].name, b}}).value();
                   })
        .tensor();
  };
}

/// A new value that shares memory with `x`, as far as writes are concerned.
Tensor aliasing(const Tensor& x, Value value) { return x.real().view_or_copy(value); }

void define_parts(Library& library) {
  library.define_traced("view_as_complex", [](const Call& c) {
    require(c.self().rank() > 0 && c.self().size(-1) == 2 && is_float(c.self().dtype()),
            "expected floats in pairs");
    const auto part = [&](int64_t number) {
      return c.run("aten::select", {{"self", c[0]}, {"dim", Expr(-1)}, {"index", Expr(number)}})
          .tensor();
    };
    return Tensor::complex(part(0), part(1));
  });
  library.define_complex("view_as_real", [](const Call& c) { return c[0].tensor().as_pairs(); });
  library.define_traced("complex", [](const Call& c) {
    const auto [real, imaginary] = std::pair(floating(c[0].value()), floating(c[1].value()));
    return Complex{broadcast(real, broadcast_shapes(real.shape(), imaginary.shape())), imaginary}
        .tensor();
  });
  library.define_traced("polar", [](const Call& c) {
    return from_polar(floating(c[0].value()), floating(c[1].value())).tensor();
  });
  library.define_complex("real", [](const Call& c) { return c[0].real_part(); });
  library.define_complex("imag", [](const Call& c) { return c[0].imaginary_part(); });
  library.define_complex("conj _conj", [](const Call& c) {
    const Tensor z = c[0].tensor();
    return Tensor::complex(aliasing(z, z.value()), aliasing(z.imaginary(), -z.imaginary().value()));
  });
  library.define_complex("conj_physical _conj_physical",
                         [](const Call& c) { return self_of(c).conjugate().tensor(); });
  library.define_complex("to _to_copy type_as prims::convert_element_type", converted);
}

void define_maths(Library& library) {
  library.define_complex("mul", [](const Call& c) {
    const auto [a, b] = operands(c);
    return (a * b).tensor();
  });
  library.define_complex("div true_divide", [](const Call& c) {
    const auto [a, b] = operands(c);
    return quotient(a, b).tensor();
  });
  library.define_complex("reciprocal", [](const Call& c) {
    return quotient({scalar_like(c.self(), 1)}, self_of(c)).tensor();
  });
  library.define_complex("pow", complex_power);
  library.define_complex("square",
                         [](const Call& c) { return (self_of(c) * self_of(c)).tensor(); });
  library.define_complex("abs", [](const Call& c) { return magnitude(self_of(c)); });
  library.define_complex("angle", [](const Call& c) { return angle(self_of(c)); });
  library.define_complex("sgn", [](const Call& c) {
    const Value length = magnitude(self_of(c));
    return self_of(c)
        .each([&](Value part) { return select(equal(length, 0), 0, part / length); })
        .tensor();
  });
  library.define_complex("exp", [](const Call& c) {
    const auto [x, y] = self_of(c);
    const Value root = exp(x / 2);  // which is finite wherever a part is
    const Complex z = from_polar(root, y);
    return Complex{z.real * root, select(equal(y, 0), y, z.imaginary * root)}.tensor();
  });
  library.define_complex("sqrt", [](const Call& c) { return square_root(self_of(c)).tensor(); });
  library.define_complex("eq", are_equal);
  library.define_complex("ne", [](const Call& c) { return ~are_equal(c); });
  library.define_complex("log", [](const Call& c) {
    return Complex{log(magnitude(self_of(c))), angle(self_of(c))}.tensor();
  });
  for (const char* name : {"aten::matmul", "aten::mm", "aten::bmm"})
    library.define_complex(name, multiplying(name));
}

}  // namespace

void define_complex(Library& library) {
  define_parts(library);
  define_maths(library);
  define_linear(library,
                "alias detach lift_fresh lift_fresh_copy resolve_conj resolve_neg contiguous clone "
                "view _unsafe_view "
                "afterglow::conform view_as reshape reshape_as flatten unflatten squeeze unsqueeze "
                "permute transpose "
                "swapaxes swapdims t mT movedim moveaxis expand expand_as slice select narrow "
                "split split_with_sizes "
                "chunk unbind unfold diagonal repeat tile flip roll index_select gather index sum "
                "mean cumsum neg",
                {"self"});
  define_linear(library, "zeros zeros_like new_zeros empty empty_like new_empty empty_strided zero",
                {});
  define_linear(library, "cat concat stack", {"tensors"});
  define_linear(library, "add sub rsub where", {"self", "other"});
  define_linear(library, "pad constant_pad_nd masked_fill fill", {"self", "value"});
  define_linear(library, "slice_scatter select_scatter", {"self", "src"});
  define_linear(library, "index_put", {"self", "values"});
  library.define_complex("ones_like", [](const Call& c) {
    const Argument ones = by_parts(c, "aten::ones_like", {});
    return ones.has_complex() ? Complex{ones.value()}.tensor() : ones;
  });
  library.define_complex("copy", [](const Call& c) {
    const Argument both = by_parts(c, "aten::copy", {"self", "src"});
    return c[0].has_complex() ? both : both.real_part();
  });
  library.define_complex("_assert_tensor_metadata", [](const Call& c) {
    c.all_arguments();
    return Argument();
  });
}

}  // namespace afterglow::aten
