#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "loops/target.h"
#include "python/bindings.h"

namespace afterglow::python {
namespace {

void raise(const char* class_name, const std::exception& error) {
  PyErr_SetString(nb::module_::import_("afterglow._errors").attr(class_name).ptr(), error.what());
}

void translate_exception(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const IndexError& error) {
    raise("OutOfRangeError", error);
  } catch (const InputError& error) {
    raise("InputError", error);
  } catch (const UnsupportedError& error) {
    raise("UnsupportedError", error);
  } catch (const Error& error) {
    raise("Error", error);
  } catch (const InternalError& error) {
    raise("InternalError", error);
  }
}

std::vector<std::string> runnable_targets() {
  std::vector<std::string> names;
  for (const loops::Target& target : loops::all_targets()) {
    if (target.runs_here()) names.emplace_back(target.name);
  }
  return names;
}

}  // namespace
}  // namespace afterglow::python

NB_MODULE(_core, module) {
  using namespace afterglow::python;
  nb::set_leak_warnings(false);  // users' compiled models may live until the process ends
  nb::register_exception_translator(translate_exception);
  bind_importer(module);
  bind_report(module);
  bind_executable(module);
  module.def("runnable_targets", runnable_targets);
}
