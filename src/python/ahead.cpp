// Compiled files and bundles.
#include "driver/ahead.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bundle/bundle.h"
#include "image/file.h"
#include "python/bindings.h"
#include "python/unlocked.h"

namespace afterglow::python {
namespace {

using bundle::Bundle;

Bundle make_bundle(const storage::Model& model, size_t function, const std::string& name,
                   const std::vector<Target>& targets, compiler::Options options, bool is_loadable,
                   const nb::callable& write) {
  options.team = current_team();
  const Unlocked unlocked;
  return (is_loadable ? bundle::make_loadable_bundle : bundle::make_fixed_bundle)(
      {model, function, name, targets, std::move(options), sink_into(write)});
}

void write_compiled(const storage::Model& model, const std::vector<Target>& targets,
                    compiler::Options options, const nb::callable& write) {
  options.team = current_team();
  const Unlocked unlocked;
  driver::write_compiled(model, targets, options, sink_into(write));
}

serving::Module load_compiled(const nb::bytes& path, int threads) {
  const std::string name(path.c_str(), path.size());
  const runtime::Team team = current_team(threads);
  const Unlocked unlocked;
  return image::load_file(name, team);
}

}  // namespace

void bind_ahead(nb::module_& module) {
  nb::class_<Bundle>(module, "Bundle")
      .def_ro("header", &Bundle::header)
      .def_ro("source", &Bundle::source)
      .def_prop_ro("objects", [](const Bundle& b) {
        nb::list objects;
        for (const std::string& object : b.objects)
          objects.append(nb::bytes(object.data(), object.size()));
        return objects;
      });
  module.def("targets_named", driver::targets_named);
  module.def("make_bundle", make_bundle);
  module.def("write_compiled", write_compiled);
  module.def("load_compiled", load_compiled);
}

}  // namespace afterglow::python
