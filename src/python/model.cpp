// Saved models: writing, reading, running and bundling. Only PyTorch's tensors need PyTorch.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bundle/bundle.h"
#include "frontend/aten/importer.h"
#include "python/bindings.h"
#include "python/dlpack.h"
#include "python/unlocked.h"
#include "serving/session.h"

namespace afterglow::python {
namespace {

using storage::Model;

Model from_imported(aten::Imported& imported, bool winograd) {
  imported.graph.erase_unused();
  serving::require_self_contained(imported.graph);
  Model model{.graph = std::make_shared<const graph::Graph>(std::move(imported.graph)),
              .winograd = winograd};
  for (const auto& write : imported.epilogue.write_backs) model.written.push_back(write.input);
  return model;
}

Model completed(Model model, const nb::list& state, std::string description) {
  for (const nb::handle tensor : state)
    model.state.push_back(Array(view_of(tensor, "buffer"), nullptr).clone());
  model.description = std::move(description);
  return model;
}

/// In pieces, so that Python never holds a copy of a whole weight. Runs without the GIL.
storage::Sink sink_into(const nb::callable& write) {
  return [&write](std::span<const std::byte> bytes) {
    constexpr size_t kPiece = size_t{1} << 20;
    const nb::gil_scoped_acquire acquired;
    for (size_t at = 0; at < bytes.size(); at += kPiece) {
      check_interrupt();
      write(nb::bytes(&bytes[at], std::min(kPiece, bytes.size() - at)));
    }
  };
}

nb::list describe(const TensorType& type) {
  nb::list result;
  result.append(type.dtype);
  for (const Expr& size : type.shape)
    result.append(size.is_constant() ? nb::cast(size.value()) : nb::cast(to_string(size)));
  return result;
}

class Session {
 public:
  Session(const Model& model, compiler::Options options, int threads) : threads_(threads) {
    options.team = current_team(threads);
    const Unlocked unlocked;
    session_ = std::make_unique<serving::Session>(model, std::move(options));
  }

  const serving::Session& get() const { return *session_; }

  nb::list run(const nb::list& arguments, bool are_tensors, const nb::callable& allocate,
               Timings* timings) const {
    const runtime::Signature& signature = session_->signature();
    require<InputError>(arguments.size() == signature.inputs.size(), "expected {} tensors, got {}",
                        signature.inputs.size(), arguments.size());
    std::vector<Array> inputs;
    std::vector<TensorView> views;
    for (const auto& [name, type] : signature.inputs) {
      const nb::object argument = arguments[inputs.size()];
      inputs.push_back(are_tensors
                           ? Array(view_of(argument, name), nullptr)
                           : borrow_array(argument, name, session_->writes_to(inputs.size())));
    }
    for (const Array& input : inputs) views.push_back(input.view());

    const Sizes sizes = signature.bind(views);
    nb::list outputs;
    std::vector<std::byte*> places;
    for (const TensorType& type : signature.outputs) {
      const nb::object output = allocate(to_tuple(sizes(type.shape)), type.dtype);
      places.push_back(are_tensors ? data_of(output)
                                   : borrow_array(output, "output", false).view().data);
      outputs.append(output);
    }
    runtime::Call call{.inputs = views, .outputs = places, .team = current_team(threads_)};
    if (timings != nullptr) timings->watch(call, session_->report(), sizes);
    {
      const Unlocked unlocked;
      session_->run(call);
    }
    return outputs;
  }

 private:
  int threads_;
  std::unique_ptr<serving::Session> session_;
};

void bind_session(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def(nb::init<const Model&, compiler::Options, int>())
      .def_prop_ro("report", [](const Session& s) { return s.get().report(); })
      .def_prop_ro("inputs",
                   [](const Session& s) {
                     nb::list inputs;
                     for (const auto& [name, type] : s.get().signature().inputs)
                       inputs.append(nb::make_tuple(name, describe(type)));
                     return inputs;
                   })
      .def("writes_to", [](const Session& s, size_t input) { return s.get().writes_to(input); })
      .def("snapshot", [](const Session& s) { return s.get().snapshot(); })
      .def("run",
           [](const Session& s, const nb::list& arguments, bool are_tensors,
              const nb::callable& allocate) {
             return s.run(arguments, are_tensors, allocate, nullptr);
           })
      .def("time", [](const Session& s, const nb::list& arguments, bool are_tensors,
                      const nb::callable& allocate) {
        Timings timings;
        const nb::list outputs = s.run(arguments, are_tensors, allocate, &timings);
        return nb::make_tuple(outputs, timings.seconds, timings.multiply_adds);
      });
}

void bind_bundle(nb::module_& module) {
  using bundle::Bundle;
  nb::class_<Bundle>(module, "Bundle")
      .def_ro("header", &Bundle::header)
      .def_ro("source", &Bundle::source)
      .def_ro("is_for_arm", &Bundle::is_for_arm)
      .def_prop_ro("objects", [](const Bundle& b) {
        nb::list objects;
        for (const std::string& object : b.objects)
          objects.append(nb::bytes(object.data(), object.size()));
        return objects;
      });
  module.def("make_bundle", [](const Model& model, const std::string& name,
                               const std::vector<std::string>& targets, compiler::Options options,
                               const nb::callable& write) {
    options.team = current_team();
    const Unlocked unlocked;
    return bundle::make_bundle(model, name, targets, std::move(options), sink_into(write));
  });
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static("from_imported", from_imported)
      .def_static(
          "from_file",
          [](int descriptor) { return storage::read_model(storage::file_source(descriptor)); })
      .def_static("from_bytes",
                  [](const nb::bytes& bytes) {
                    return storage::read_model(storage::memory_source(
                        {static_cast<const std::byte*>(bytes.data()), bytes.size()}, share(bytes)));
                  })
      .def_ro("description", &Model::description)
      .def_prop_ro("argument_count",
                   [](const Model& m) { return m.graph->inputs().size() - m.state.size(); })
      .def_prop_ro("result_count",
                   [](const Model& m) { return m.graph->outputs().size() - m.written.size(); })
      .def("completed", completed)
      .def("write", [](const Model& model, const nb::callable& write) {
        const Unlocked unlocked;
        storage::write_model(model, sink_into(write));
      });
  bind_session(module);
  bind_bundle(module);
}

}  // namespace afterglow::python
