// The parts of afterglow._core. python/afterglow/_core.pyi documents what they define.
#pragma once

#include <nanobind/nanobind.h>

namespace afterglow::python {

namespace nb = nanobind;

void bind_importer(nb::module_& module);
void bind_report(nb::module_& module);
void bind_executable(nb::module_& module);

}  // namespace afterglow::python
