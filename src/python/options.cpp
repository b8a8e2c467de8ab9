#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "compiler/build_id.h"
#include "python/bindings.h"
#include "quantize/tuning.h"
#include "target/target.h"

namespace afterglow::python {
namespace {

using compiler::Options;

void bind_targets(nb::module_& module) {
  nb::class_<Target>(module, "Target")
      .def_prop_ro("name", [](const Target& target) { return std::string(target.name); })
      .def_prop_ro("is_for_arm",
                   [](const Target& t) { return t.architecture == Architecture::Arm; })
      .def_prop_ro("runs_here", &Target::runs_here)
      .def_prop_ro("only_adds_dots", [](const Target& target) { return !target.extends.empty(); })
      .def_prop_ro("has_byte_dot", &Target::has_byte_dot)
      .def_prop_ro("has_bfloat16_dot",
                   [](const Target& target) { return target.dot(DType::BF16) != nullptr; });
  module.def("targets", [] { return std::vector(all_targets().begin(), all_targets().end()); });
  module.def("host_target", [] { return host_target(Options::from_environment({}).target); });
  module.def("thread_count", [](int threads) { return current_team(threads).size; });
}

}  // namespace

runtime::Team current_team(int threads) {
  // The GIL guards these.
  static nb::handle count_threads;
  static runtime::Threads* pytorch_threads = nullptr;
  if (pytorch_threads == nullptr) {
    const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!torch || !nb::hasattr(torch, "get_num_threads")) {
      static const int kDefault = runtime::default_thread_count();
      return {&runtime::own_threads(), threads > 0 ? threads : kDefault};
    }
    count_threads = nb::object(torch.attr("get_num_threads")).release();
    pytorch_threads = &runtime::openmp_threads_of("libtorch_cpu.so");
  }
  return {pytorch_threads, threads > 0 ? threads : nb::cast<int>(count_threads())};
}

void bind_options(nb::module_& module) {
  bind_targets(module);
  module.def("build_id", compiler::build_id);
  nb::enum_<compiler::Backend>(module, "Backend")
      .value("cpu", compiler::Backend::Cpu)
      .value("interpreter", compiler::Backend::Interpreter);
  // The environment is read here, under the GIL, since Python's threads may change it.
  nb::class_<Options>(module, "Options")
      .def_static("from_environment", &Options::from_environment)
      .def_rw("winograd", &Options::winograd)
      .def_rw("tunes", &Options::tunes)
      .def_rw("keeps_graph", &Options::keeps_graph)
      .def_rw("weights", &Options::weights)
      .def("set_trial", [](Options& options, const quantize::Trial& trial, size_t graph) {
        options.precision = trial.precision;
        options.probe = trial.probe;
        options.calibration = trial.calibration_of(graph);
      });
  nb::class_<compiler::WeightPool>(module, "WeightPool").def(nb::init<>());
}

}  // namespace afterglow::python
