#include "python/sizes.h"

#include <nanobind/operators.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/real.h"
#include "python/bindings.h"
#include "python/dlpack.h"
#include "runtime/size_limits.h"

namespace afterglow::python {
namespace {

using runtime::Signature;
using runtime::SizeLimits;

/// As Python's `//`, for a divisor that is not 0.
Expr floor_divide(const Expr& a, const Expr& b) {
  if (always_le(0, b)) return a / (b == 0 ? 1 : b);
  const Expr sign = (indicator(at_least(b, 0)) * 2) - 1;
  return (a * sign) / (b * sign);
}

Real apply(std::string_view name, std::vector<Real> operands) {
  const std::optional<Fn> fn = parse_fn(name);
  if (!fn) fail<UnsupportedError>("a size cannot be computed with {}", name);
  return {*fn, std::move(operands)};
}

void declare(Signature& signature, const Expr& size) {
  for (const Expr& symbol : size.symbols()) {
    if (std::ranges::count(signature.sizes, symbol) == 0) signature.sizes.push_back(symbol);
  }
}

void check(const Signature& signature, const nb::list& tensors, const Ints& given) {
  std::vector<Array> arrays;
  std::vector<TensorView> views;
  for (const nb::handle tensor : tensors)
    arrays.emplace_back(view_of(tensor, signature.inputs.at(arrays.size()).name), nullptr);
  for (const Array& array : arrays) views.push_back(array.view());
  signature.bind(views, given);
}

void bind_algebra(nb::module_& module) {
  nb::class_<Expr>(module, "Size")
      .def(nb::init_implicit<int64_t>())
      .def_static(
          "symbol",
          [](std::string name, int64_t low, int64_t high, int64_t typical) {
            return Expr::symbol(std::move(name), {low, high}, typical);
          },
          nb::arg("name"), nb::arg("low"), nb::arg("high"), nb::arg("typical") = 0)
      .def(nb::self + nb::self)
      .def("__sub__", [](const Expr& a, const Expr& b) { return a - b; })
      .def(nb::self * nb::self)
      .def("__floordiv__", floor_divide)
      .def("__str__", [](const Expr& a) { return to_string(a); })
      .def_prop_ro("symbols", &Expr::symbols)
      .def("is_spelled_as", [](const Expr& a, const Expr& b) { return a == b; })
      .def("min", [](const Expr& a, const Expr& b) { return min(a, b); })
      .def("max", [](const Expr& a, const Expr& b) { return max(a, b); })
      .def("at_least", at_least)
      .def("same", same)
      .def("different", different);

  nb::class_<Real>(module, "Real")
      .def(nb::init<double>())
      .def_static("of", [](const Expr& integer) { return Real(integer); })
      .def_static("apply", apply)
      .def("truncated", [](const Real& real) { return truncate(real); });

  nb::class_<Condition>(module, "Condition")
      .def(nb::init<Expr, std::string>())
      .def_ro("margin", &Condition::margin)
      .def_ro("text", &Condition::text)
      .def_prop_ro("always_holds", always_holds)
      .def_prop_ro("never_holds", never_holds)
      .def_prop_ro("indicator", indicator)
      .def("__and__", [](const Condition& a, const Condition& b) { return a & b; })
      .def("__or__", [](const Condition& a, const Condition& b) { return a | b; });
}

void bind_limits(nb::module_& module) {
  nb::class_<SizeLimits::Allowed>(module, "AllowedSizes")
      .def_ro("name", &SizeLimits::Allowed::name)
      .def_prop_ro("low", [](const SizeLimits::Allowed& a) { return a.range.low; })
      .def_prop_ro("high", [](const SizeLimits::Allowed& a) { return a.range.high; })
      .def_prop_ro("holes", [](const SizeLimits::Allowed& a) {
        std::vector<std::pair<int64_t, int64_t>> holes;
        for (const auto [low, high] : a.holes) holes.emplace_back(low, high);
        return holes;
      });
  nb::class_<SizeLimits>(module, "SizeLimits")
      .def_ro("sizes", &SizeLimits::sizes)
      .def_ro("conditions", &SizeLimits::conditions);
}

}  // namespace

void bind_sizes(nb::module_& module) {
  module.attr("UNBOUNDED") = Range::kInfinity;
  bind_algebra(module);
  bind_limits(module);
  nb::class_<Signature>(module, "Signature")
      .def("__init__",
           [](Signature* self, const std::vector<Expr>& sizes, std::vector<Condition> conditions) {
             new (self) Signature{.conditions = std::move(conditions)};
             for (const Expr& size : sizes) declare(*self, size);
             for (const Condition& condition : self->conditions) declare(*self, condition.margin);
           })
      .def("add_input",
           [](Signature& s, std::string name, DType dtype, Shape shape) {
             for (const Expr& size : shape) declare(s, size);
             s.inputs.push_back({std::move(name), {dtype, std::move(shape)}});
           })
      .def_prop_ro("given_sizes", &Signature::given_sizes)
      .def("limits", [](const Signature& signature) { return runtime::limits_of(signature); })
      .def("check", check);
}

}  // namespace afterglow::python
