#include "quantize/tuning.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/bindings.h"
#include "python/dlpack.h"

namespace afterglow::python {
namespace {

using namespace quantize;

const Target& chosen_target() {
  return host_target(compiler::Options::from_environment({}).target);
}

std::map<size_t, Array> run_batch(const nb::object& model, size_t batch) try {
  std::map<size_t, Array> results;
  for (const auto [key, tensor] : nb::cast<nb::dict>(model.attr("run")(batch)))
    results.emplace(nb::cast<size_t>(key), Array(view_of(tensor, "result"), nullptr).clone());
  return results;
} catch (const nb::python_error& error) {
  if (!error.matches(nb::module_::import_("afterglow._errors").attr("Error"))) throw;
  throw InputError(nb::str(error.value()).c_str());
}

/// Python does the compiling and the running, and releases the GIL for them.
Tuned tune_model(const PrecisionOptions& precision, const nb::callable& compile, size_t batches,
                 size_t calibration_batches, std::optional<double> max_error, bool winograd,
                 const nb::callable& show_progress) {
  const auto compile_candidate = [&](const Trial& trial) {
    const auto model = share(compile(nb::cast(trial, nb::rv_policy::copy)));
    return Candidate{model, nb::cast<std::vector<Layer>>(model->attr("layers")),
                     [model](size_t batch) { return run_batch(*model, batch); }};
  };
  return tune(precision, {compile_candidate, batches, calibration_batches, max_error,
                          [&](const std::string& activity) { show_progress(activity); },
                          &chosen_target(), winograd});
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
      .def_prop_ro(
          "model",
          [](const Tuned& t) { return *static_cast<const nb::object*>(t.candidate.model.get()); })
      .def_prop_ro("layers", [](const Tuned& t) { return t.candidate.layers; })
      .def_ro("trial", &Tuned::trial)
      .def_ro("error", &Tuned::error)
      .def_ro("notes", &Tuned::notes)
      .def_ro("warnings", &Tuned::warnings);
  module.def("tune", tune_model, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg());
  module.def("speed_warnings",
             [](const std::vector<Layer>& layers, Precision precision, bool winograd) {
               return speed_warnings(layers, precision, chosen_target(), winograd);
             });
}

}  // namespace afterglow::python
