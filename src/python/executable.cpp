#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "aten/importer.h"
#include "compiler/compiler.h"
#include "python/bindings.h"
#include "python/dlpack.h"

namespace afterglow::python {
namespace {

using compiler::Report;

struct Compiled : compiler::Compiled {
  std::vector<aten::Epilogue::WriteBack> write_backs;
};

Compiled compile(aten::Imported& imported, compiler::Backend backend) {
  // Before the GIL is released, since Python threads may set environment variables.
  const auto options = compiler::Options::from_environment(backend);
  const nb::gil_scoped_release released;
  return {compiler::compile(std::move(imported.graph), options), imported.epilogue.write_backs};
}

/// Views that stay valid without the GIL, because they have their own shapes and strides.
class Snapshot {
 public:
  Snapshot(const nb::list& tensors, std::span<const runtime::Parameter> parameters) {
    ensure(tensors.size() == parameters.size(), "the caller has counted the arguments");
    size_t numbers = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      numbers += 2 * views_.emplace_back(view_of(tensors[i], parameters[i].name)).shape.size();
    }
    numbers_.reserve(numbers);
    for (TensorView& view : views_) {
      view.shape = keep(view.shape);
      view.strides = keep(view.strides);
    }
  }

  std::span<const TensorView> views() const { return views_; }

 private:
  std::span<const int64_t> keep(std::span<const int64_t> numbers) {
    return {numbers_.insert(numbers_.end(), numbers.begin(), numbers.end()), numbers.size()};
  }

  std::vector<TensorView> views_;
  Ints numbers_;
};

std::vector<double> run(const Compiled& compiled, const nb::list& inputs, const nb::list& outputs,
                        int threads, bool timed) {
  static runtime::Threads& pytorch_threads = runtime::openmp_threads_of("libtorch_cpu.so");
  std::vector<std::byte*> places;
  for (const nb::handle output : outputs) places.push_back(view_of(output, "output").data);
  const runtime::Signature& signature = compiled.executable->signature();
  const Snapshot snapshot(inputs, signature.inputs);
  for (const auto& write : compiled.write_backs)
    signature.require_unshared(snapshot.views(), write.input);
  std::vector<double> seconds(timed ? compiled.report.kernels.size() : 0);

  const nb::gil_scoped_release released;
  compiled.executable->run({.inputs = snapshot.views(),
                            .outputs = places,
                            .team = {&pytorch_threads, threads},
                            .step_seconds = seconds});
  return seconds;
}

std::vector<std::pair<DType, Ints>> output_types(const Compiled& compiled) {
  std::vector<std::pair<DType, Ints>> types;
  for (const TensorType& type : compiled.executable->signature().outputs) {
    types.emplace_back(type.dtype, to_ints(type.shape));
  }
  return types;
}

}  // namespace

void bind_executable(nb::module_& module) {
  nb::enum_<compiler::Backend>(module, "Backend")
      .value("cpu", compiler::Backend::Cpu)
      .value("interpreter", compiler::Backend::Interpreter);

  nb::class_<graph::Origin>(module, "Origin")
      .def_ro("op", &graph::Origin::op)
      .def_ro("layer", &graph::Origin::layer);

  nb::class_<Report::Kernel>(module, "KernelReport")
      .def_ro("kind", &Report::Kernel::kind)
      .def_prop_ro("result", [](const Report::Kernel& kernel) { return to_string(kernel.result); })
      .def_ro("decisions", &Report::Kernel::decisions)
      .def_ro("origins", &Report::Kernel::origins);

  nb::class_<Report>(module, "Report")
      .def_ro("target", &Report::target)
      .def_ro("kernels", &Report::kernels)
      .def_ro("distinct_kernels", &Report::distinct_kernels)
      .def_ro("code_bytes", &Report::code_bytes)
      .def_ro("constant_bytes", &Report::constant_bytes)
      .def_prop_ro("arena_bytes",
                   [](const Report& report) { return estimate(report.arena_bytes); });

  nb::class_<Compiled>(module, "Executable")
      .def_ro("report", &Compiled::report)
      .def_prop_ro("output_types", output_types)
      .def("run", run);

  module.def("compile", compile);
}

}  // namespace afterglow::python
