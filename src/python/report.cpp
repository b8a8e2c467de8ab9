#include "python/report.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/bindings.h"
#include "python/unlocked.h"

namespace afterglow::python {
namespace {

using compiler::Arithmetic;
using compiler::Report;

constexpr int64_t kLarge = int64_t{1} << 16;

/// How much a formula of one symbol grows while that goes from kLarge to twice as much. 0 if it
/// overflows.
int64_t growth_of(const Expr& size) try {
  const auto at = [&](int64_t n) { return size.evaluate([n](const Atom&) { return n; }); };
  return at(2 * kLarge) - at(kLarge);
} catch (const Error&) {
  return 0;
}

/// A size that strides have divided is given roughly, as "~height/32", and any other long formula
/// as "f(height, width)".
std::string briefly(const Expr& size) {
  constexpr size_t kShort = 14;
  constexpr size_t kLongest = 24;
  std::string exact = for_people(to_string(size));
  if (exact.size() <= kShort || size.is_constant() || size.as_symbol() != nullptr) return exact;
  const std::vector<Expr> symbols = size.symbols();
  const int64_t growth = symbols.size() == 1 ? growth_of(size) : 0;
  if (growth > 0 && growth <= kLarge / 2)
    return fmt::format("~{}/{}", symbols[0], (kLarge + growth / 2) / growth);
  return exact.size() <= kLongest ? exact : fmt::format("f({})", fmt::join(symbols, ", "));
}

std::string brief_result(const Report::Kernel& kernel) {
  std::vector<std::string> sizes;
  for (const Expr& size : kernel.result.shape) sizes.push_back(briefly(size));
  return fmt::format("{}[{}]", kernel.result.dtype, fmt::join(sizes, ", "));
}

/// Those for which `estimate` gives the arena's bytes.
NamedSizes arena_sizes(const Report& report) {
  NamedSizes sizes;
  for (const Expr& symbol : report.arena_bytes.symbols())
    sizes.emplace_back(to_string(symbol), estimate(symbol));
  return sizes;
}

void bind_measurements(nb::module_& module) {
  nb::enum_<Arithmetic>(module, "Arithmetic")
      .value("float32", Arithmetic::Float32)
      .value("float64", Arithmetic::Float64)
      .value("bfloat16", Arithmetic::BFloat16)
      .value("int16", Arithmetic::Int16)
      .value("int8", Arithmetic::Int8)
      .value("int4", Arithmetic::Int4);
  nb::class_<KernelWork>(module, "KernelWork")
      .def_prop_ro("result", [](const KernelWork& work) { return to_string(work.result); })
      .def_ro("runs", &KernelWork::runs)
      .def_ro("multiply_adds", &KernelWork::multiply_adds)
      .def_ro("performed", &KernelWork::performed)
      .def_ro("arithmetic", &KernelWork::arithmetic)
      .def_ro("bytes", &KernelWork::bytes);
  nb::class_<TimedCall>(module, "TimedCall")
      .def_ro("report", &TimedCall::report)
      .def_ro("seconds", &TimedCall::seconds)
      .def_ro("kernels", &TimedCall::kernels)
      .def_ro("sizes", &TimedCall::sizes);
  module.def("measure_peak", [](const std::string& target, int threads, Arithmetic arithmetic) {
    const runtime::Team team = current_team(threads);
    const Unlocked unlocked;
    return compiler::measure_peak(target, team, arithmetic);
  });
  module.def("measure_bandwidth", [](const std::string& target, int threads) {
    const runtime::Team team = current_team(threads);
    const Unlocked unlocked;
    return compiler::measure_bandwidth(target, team);
  });
}

}  // namespace

void TimedCall::note_sizes(const compiler::Compiled& compiled, const Sizes& values) {
  report = compiled.report;
  // The sizes in a branch that was not taken may be anything.
  const auto count = [&](const Expr& size) { return std::max<int64_t>(values(size), 0); };
  for (const Report::Kernel& kernel : compiled.report.kernels) {
    TensorType result = kernel.result;
    for (Expr& size : result.shape) size = count(size);
    const bool is_empty = std::ranges::count(result.shape, Expr(0)) > 0;
    const auto& [multiply_adds, performed, arithmetic, bytes] = kernel.cost;
    kernels.push_back({std::move(result), count(kernel.runs), count(multiply_adds), performed,
                       arithmetic, is_empty ? 0 : count(bytes)});
  }
  const runtime::Signature& signature = compiled.executable->signature();
  for (const Expr& symbol : signature.sizes) {
    if (std::ranges::count(signature.inner_sizes, symbol) == 0)
      sizes.emplace_back(to_string(symbol), values(symbol));
  }
}

void bind_report(nb::module_& module) {
  bind_measurements(module);
  nb::class_<Origin>(module, "Origin").def_ro("op", &Origin::op).def_ro("layer", &Origin::layer);
  nb::class_<Report::Kernel>(module, "KernelReport")
      .def_ro("kind", &Report::Kernel::kind)
      .def_prop_ro(
          "result",
          [](const Report::Kernel& kernel) { return for_people(to_string(kernel.result)); })
      .def_prop_ro("brief_result", brief_result)
      .def_ro("layer", &Report::Kernel::layer)
      .def_ro("decisions", &Report::Kernel::decisions)
      .def_ro("origins", &Report::Kernel::origins)
      .def_ro("sources", &Report::Kernel::sources);
  nb::class_<LayerReport>(module, "LayerReport")
      .def_ro("name", &LayerReport::name)
      .def_ro("precision", &LayerReport::precision)
      .def_ro("remark", &LayerReport::remark)
      .def_ro("error", &LayerReport::error);
  nb::class_<Report>(module, "Report")
      .def_ro("target", &Report::target)
      .def_ro("kernels", &Report::kernels)
      .def_ro("layers", &Report::layers)
      .def_ro("code_bytes", &Report::code_bytes)
      .def_ro("constant_bytes", &Report::constant_bytes)
      .def_ro("shared_bytes", &Report::shared_bytes)
      .def_prop_ro("arena_sizes", arena_sizes)
      .def_prop_ro("arena_bytes",
                   [](const Report& report) { return estimate(report.arena_bytes); });
}

}  // namespace afterglow::python
