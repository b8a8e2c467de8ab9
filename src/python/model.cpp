// Modules and their state, and writing and reading them.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "driver/module.h"
#include "python/bindings.h"
#include "python/dlpack.h"
#include "python/unlocked.h"

namespace afterglow::python {
namespace {

using storage::Model;

std::vector<Slot> slots_of(const std::vector<std::string>& names, const nb::list& tensors) {
  std::vector<Slot> slots;
  for (const std::string& name : names) {
    const nb::object tensor = tensors[slots.size()];
    slots.push_back({name, Array(view_of(tensor, name), share(tensor))});
  }
  return slots;
}

nb::list types_of(std::span<const runtime::Parameter> parameters) {
  nb::list types;
  for (const runtime::Parameter& parameter : parameters) {
    nb::list shape;
    for (const Expr& size : parameter.type.shape)
      shape.append(size.is_constant() ? nb::cast(size.value()) : nb::cast(to_string(size)));
    types.append(nb::make_tuple(nb::cast(parameter.type.dtype).attr("name"), shape));
  }
  return types;
}

void bind_function(nb::module_& module) {
  using serving::Function;
  nb::class_<Function>(module, "Function")
      .def(nb::init<std::string, std::vector<compiler::Compiled>, Ints, Ints, std::string>())
      .def_ro("name", &Function::name)
      .def_ro("variants", &Function::variants)
      .def_ro("state", &Function::state)
      .def_ro("replaced", &Function::replaced)
      .def_ro("description", &Function::description)
      .def_prop_ro("result_names",
                   [](const Function& f) {
                     nb::list names;
                     for (const std::string& name : f.result_names) names.append(to_str(name));
                     return names;
                   })
      .def_prop_ro("why_only_declared",
                   [](const Function& f) { return to_str(f.why_only_declared); })
      .def_prop_ro("inputs",
                   [](const Function& f) {
                     nb::list names;
                     for (const runtime::Parameter& input : f.signature().inputs)
                       names.append(input.name);
                     return names;
                   })
      .def_prop_ro("input_types", [](const Function& f) { return types_of(f.signature().inputs); })
      .def_prop_ro("result_types",
                   [](const Function& f) { return types_of(f.signature().outputs); })
      .def("may_write_to", &Function::may_write_to)
      .def("limits", &Function::limits);
}

void bind_state(nb::module_& module) {
  using serving::State;
  using serving::Turns;
  nb::class_<Turns>(module, "Turns")
      .def(nb::init<>())
      .def("__enter__", [](Turns& turns) { take_turn(turns).release(); })
      .def("__exit__", [](Turns& turns, const nb::args& /*unused*/) { turns.unlock(); });
  nb::class_<State>(module, "State")
      .def("copy",
           [](const State& state) {
             const Unlocked unlocked;
             return new State(state);
           })
      .def("reset", [](State& state) {
        const Unlocked unlocked;
        state.reset();
      });
}

void bind_module(nb::module_& module) {
  using serving::Module;
  nb::class_<Module>(module, "Module")
      .def("__init__",
           [](Module* self, std::vector<serving::Function> functions, bool winograd) {
             new (self) Module{std::move(functions), nullptr, winograd};
           })
      .def_static("compile",
                  [](const Model& model, compiler::Options options, int threads) {
                    options.team = current_team(threads);
                    const Unlocked unlocked;
                    return driver::compile_module(model, std::move(options));
                  })
      .def_ro("functions", &Module::functions)
      .def_prop_ro(
          "descriptions",
          [](const Module& m) {
            nb::list described;
            for (const serving::Function& f : m.functions)
              described.append(nb::make_tuple(f.description, f.argument_count(), f.result_count()));
            return described;
          })
      .def("attachment",
           [](const Module& m, const std::string& name) -> nb::object {
             const auto found = m.attachments.find(name);
             if (found == m.attachments.end()) return nb::none();
             return nb::bytes(found->second.data(), found->second.size());
           })
      .def("new_state", [](const Module& m) { return new serving::State(m.initial_state); })
      .def("with_state",
           [](const Module& m, const serving::State& state) {
             const Unlocked unlocked;
             return driver::stored_model(m, state.snapshot());
           })
      .def("with_tensors",
           [](const Module& m, const std::vector<std::string>& names, const nb::list& tensors) {
             std::vector<Slot> slots = slots_of(names, tensors);
             for (Slot& slot : slots) slot.value = slot.value.clone();  // calls may go on meanwhile
             return driver::stored_model(m, std::move(slots));
           });
}

}  // namespace

Sink sink_into(const nb::callable& write) {
  return [&write](std::span<const std::byte> bytes) {
    constexpr size_t kPiece = size_t{1} << 20;
    const nb::gil_scoped_acquire acquired;
    for (size_t at = 0; at < bytes.size(); at += kPiece) {
      check_interrupt();
      write(nb::bytes(&bytes[at], std::min(kPiece, bytes.size() - at)));
    }
  };
}

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static("from_file",
                  [](int descriptor) {
                    return storage::read_model(
                        storage::file_source(std::make_shared<const platform::File>(descriptor)));
                  })
      .def_static("from_bytes",
                  [](const nb::bytes& bytes) {
                    return storage::read_model(storage::memory_source(
                        {static_cast<const std::byte*>(bytes.data()), bytes.size()}, share(bytes)));
                  })
      .def_prop_ro(
          "descriptions",
          [](const Model& model) {
            nb::list described;
            for (const storage::Function& f : model.functions) {
              const graph::Graph& graph = *f.variants[0];
              described.append(nb::make_tuple(
                  f.description, graph.inputs().size() - f.state.size(),
                  graph.outputs().size() - graph.writes().inputs.size() - f.replaced.size()));
            }
            return described;
          })
      .def_rw("winograd", &Model::winograd)
      .def("has_attachment",
           [](const Model& model, const std::string& name) {
             return model.attachments.contains(name);
           })
      .def("write", [](const Model& model, const nb::callable& write) {
        const Unlocked unlocked;
        storage::write_model(model, sink_into(write));
      });
  bind_function(module);
  bind_state(module);
  bind_module(module);
}

}  // namespace afterglow::python
