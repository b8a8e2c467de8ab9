// Sizes, formulas and conditions, and the check of a call's arguments against them.
#pragma once

#include <nanobind/nanobind.h>

namespace afterglow::python {

void bind_sizes(nanobind::module_& module);

}  // namespace afterglow::python
