// Reading and importing ONNX models.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "frontend/onnx/files.h"
#include "frontend/onnx/model.h"
#include "frontend/onnx/operators.h"
#include "python/bindings.h"
#include "python/dlpack.h"
#include "python/unlocked.h"

namespace afterglow::python {
namespace {

using onnx::ModelProto;

nb::list declarations_of(const std::vector<onnx::ValueInfoProto>& values) {
  nb::list all;
  for (const onnx::ValueInfoProto& value : values) {
    nb::list shape;
    for (const auto& [size, name] : value.shape.value_or(std::vector<onnx::Dimension>())) {
      const nb::object unknown = name.empty() ? nb::none() : to_str(name);
      shape.append(size ? nb::cast(*size) : unknown);
    }
    all.append(nb::make_tuple(to_str(value.name), value.type_name(),
                              value.shape ? nb::object(shape) : nb::none()));
  }
  return all;
}

nb::dict metadata_of(const ModelProto& model) {
  nb::dict custom;
  for (const auto& [key, value] : model.metadata) custom[to_str(key)] = to_str(value);
  nb::dict all;
  all["producer_name"] = to_str(model.producer);
  all["graph_name"] = to_str(model.graph.name);
  all["domain"] = to_str(model.domain);
  all["description"] = to_str(model.description);
  all["graph_description"] = to_str(model.graph.description);
  all["version"] = model.version;
  all["custom_metadata_map"] = custom;
  return all;
}

storage::Model import_model(const ModelProto& model, std::map<std::string, Ints> example,
                            std::map<std::string, int64_t> sizes,
                            std::map<std::string, Ints> shapes, const nb::dict& constants) {
  onnx::ImportOptions options{std::move(example), std::move(sizes), std::move(shapes)};
  for (const auto [key, array] : constants) {
    const auto name = nb::cast<std::string>(key);
    options.constants.emplace(name, borrow_array(array, name, false).clone());
  }
  const Unlocked unlocked;
  return onnx::import_model(model, options);
}

}  // namespace

void bind_onnx(nb::module_& module) {
  nb::class_<ModelProto>(module, "OnnxModel")
      .def_static("from_path",
                  [](const std::filesystem::path& path) {
                    const Unlocked unlocked;
                    return onnx::read_model(onnx::open_model(path), path);
                  })
      .def_static("from_bytes",
                  [](const nb::bytes& bytes) {
                    const storage::Source source = storage::memory_source(
                        {static_cast<const std::byte*>(bytes.data()), bytes.size()}, share(bytes));
                    const Unlocked unlocked;
                    return onnx::read_model(source, {});
                  })
      .def_prop_ro("inputs", [](const ModelProto& m) { return declarations_of(m.graph.inputs); })
      .def_prop_ro("outputs", [](const ModelProto& m) { return declarations_of(m.graph.outputs); })
      .def_prop_ro("metadata", metadata_of)
      .def("imported", import_model);
  module.def("is_onnx", [](const nb::bytes& start) {
    return onnx::is_model(
        storage::memory_source({static_cast<const std::byte*>(start.data()), start.size()}));
  });
  module.def("onnx_operators", [] { return onnx::Operators::instance().types(); });
}

}  // namespace afterglow::python
