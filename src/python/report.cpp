#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "compiler/compiler.h"
#include "python/bindings.h"

namespace afterglow::python {

void bind_report(nb::module_& module) {
  using compiler::Report;
  nb::class_<graph::Origin>(module, "Origin")
      .def_ro("op", &graph::Origin::op)
      .def_ro("layer", &graph::Origin::layer);
  nb::class_<Report::Kernel>(module, "KernelReport")
      .def_ro("kind", &Report::Kernel::kind)
      .def_prop_ro(
          "result",
          [](const Report::Kernel& kernel) { return for_people(to_string(kernel.result)); })
      .def_ro("decisions", &Report::Kernel::decisions)
      .def_ro("origins", &Report::Kernel::origins)
      .def_ro("sources", &Report::Kernel::sources);
  nb::class_<quantize::Layer>(module, "LayerReport")
      .def_ro("name", &quantize::Layer::name)
      .def_ro("precision", &quantize::Layer::precision)
      .def_ro("remark", &quantize::Layer::remark)
      .def_ro("error", &quantize::Layer::error);
  nb::class_<Report>(module, "Report")
      .def_ro("target", &Report::target)
      .def_ro("kernels", &Report::kernels)
      .def_ro("layers", &Report::layers)
      .def_ro("code_bytes", &Report::code_bytes)
      .def_ro("constant_bytes", &Report::constant_bytes)
      .def_ro("shared_bytes", &Report::shared_bytes)
      .def_prop_ro("arena_bytes",
                   [](const Report& report) { return estimate(report.arena_bytes); });
}

}  // namespace afterglow::python
