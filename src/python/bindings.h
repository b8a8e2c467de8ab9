// The parts of afterglow._core. python/afterglow/_core.pyi documents what they define.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <utility>

#include "base/stored.h"
#include "compiler/compiler.h"

namespace afterglow::python {

namespace nb = nanobind;

void bind_importer(nb::module_& module);
void bind_options(nb::module_& module);
void bind_report(nb::module_& module);
void bind_tuning(nb::module_& module);
void bind_compiler(nb::module_& module);
void bind_caller(nb::module_& module);
void bind_model(nb::module_& module);
void bind_ahead(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_contents(nb::module_& module);
void bind_onnx(nb::module_& module);

/// PyTorch's threads once it has been imported, and until then our own. 0 means as many as it, or
/// else the environment, says.
runtime::Team current_team(int threads = 0);

/// A reference that may be copied and dropped without the GIL.
std::shared_ptr<const nb::object> share(nb::object object);

/// In pieces, so that Python never holds a copy of a whole weight. Runs without the GIL.
Sink sink_into(const nb::callable& write);

nb::tuple to_tuple(const Ints& numbers);
/// For text that may come from a damaged file.
nb::object to_str(std::string_view text);

/// The results of a preparation.
struct Prepared {
  std::vector<Array> arrays;
};

}  // namespace afterglow::python
