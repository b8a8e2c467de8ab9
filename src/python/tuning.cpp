#include "quantize/tuning.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "driver/module.h"
#include "python/bindings.h"
#include "python/dlpack.h"
#include "python/unlocked.h"

namespace afterglow::python {
namespace {

using namespace quantize;

const Target& chosen_target() {
  return host_target(compiler::Options::from_environment({}).target);
}

const nb::object& unwrapped(const std::shared_ptr<const void>& object) {
  return *static_cast<const nb::object*>(object.get());
}

Array copy_of(nb::handle result) {
  const bool is_numpy = PyObject_CheckBuffer(result.ptr()) != 0;
  return (is_numpy ? borrow_array(result, "result", false)
                   : Array(view_of(result, "result"), nullptr))
      .clone();
}

Results run_batch(const nb::object& model, size_t batch) try {
  const nb::object returned = model.attr("run")(batch);
  Results results{.outputs = share(returned[1])};
  for (const auto [key, tensor] : nb::cast<nb::dict>(returned[0]))
    results.tensors.emplace(nb::cast<size_t>(key), copy_of(tensor));
  return results;
} catch (const nb::python_error& error) {
  if (!error.matches(nb::module_::import_("afterglow._errors").attr("Error"))) throw;
  throw InputError(nb::str(error.value()).c_str());
}

/// Python does the compiling and the running, and releases the GIL for them.
Tuned tune_model(const PrecisionOptions& precision, const nb::callable& compile, size_t batches,
                 size_t calibration_batches, std::optional<double> max_error,
                 const std::optional<nb::callable>& metric, bool winograd,
                 const nb::callable& show_progress) {
  const auto compile_candidate = [&](const Trial& trial) {
    const auto model = share(compile(nb::cast(trial, nb::rv_policy::copy)));
    return Candidate{model, nb::cast<std::vector<LayerReport>>(model->attr("layers")),
                     [model](size_t batch) { return run_batch(*model, batch); }};
  };
  Tuning tuning{.compile = compile_candidate,
                .batches = batches,
                .calibration_batches = calibration_batches,
                .max_error = max_error,
                .show_progress = [&](const std::string& activity) { show_progress(activity); },
                .target = &chosen_target(),
                .winograd = winograd};
  if (metric) {
    tuning.metric = [&](const Results& actual, const Results& exact) {
      return nb::cast<double>((*metric)(unwrapped(actual.outputs), unwrapped(exact.outputs)));
    };
  }
  return tune(precision, tuning);
}

serving::Module compile_trial(const storage::Model& model, const Trial& trial,
                              compiler::Options options, int threads) {
  options.team = current_team(threads);
  const Unlocked unlocked;
  return driver::compile_module(model, std::move(options), &trial);
}

serving::Module with_descriptions(serving::Module module, const std::vector<std::string>& texts) {
  for (size_t i = 0; i < texts.size(); ++i) module.functions.at(i).description = texts[i];
  return module;
}

}  // namespace

void bind_tuning(nb::module_& module) {
  nb::enum_<Precision> precisions(module, "Precision");
  for (const Precision precision :
       {Precision::Float32, Precision::BFloat16, Precision::Float16, Precision::Int8,
        Precision::Int8Weights, Precision::Int4Weights})
    precisions.value(std::string(to_string(precision)).c_str(), precision);
  nb::class_<PrecisionOptions>(module, "PrecisionOptions")
      .def(nb::init<Precision, bool, int64_t, std::vector<std::string>>());
  nb::class_<Trial>(module, "Trial")
      .def(nb::init<PrecisionOptions>())
      .def_prop_ro("measures", [](const Trial& trial) { return trial.probe.has_value(); });
  nb::class_<Tuned>(module, "Tuned")
      .def_prop_ro("model", [](const Tuned& t) { return unwrapped(t.candidate.model); })
      .def_prop_ro("layers", [](const Tuned& t) { return t.candidate.layers; })
      .def_ro("trial", &Tuned::trial)
      .def_ro("error", &Tuned::error)
      .def_ro("notes", &Tuned::notes)
      .def_ro("warnings", &Tuned::warnings);
  module.def("tune", tune_model, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg().none(), nb::arg(), nb::arg());
  module.def("compile_trial", compile_trial);
  module.def("with_descriptions", with_descriptions);
  module.def("speed_warnings",
             [](const std::vector<LayerReport>& layers, Precision precision, bool winograd) {
               return speed_warnings(layers, precision, chosen_target(), winograd);
             });
}

}  // namespace afterglow::python
