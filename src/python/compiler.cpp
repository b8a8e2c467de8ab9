// Compiles imported graphs, and prepares the weights that they take as inputs.
#include "compiler/compiler.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/fingerprint.h"
#include "frontend/aten/importer.h"
#include "python/bindings.h"
#include "python/dlpack.h"
#include "python/unlocked.h"

namespace afterglow::python {
namespace {

using compiler::Compiled;

/// The `hidden` outputs serve only this process, so the portable graph lacks them.
Compiled compile(aten::Imported& imported, compiler::Options options,
                 std::vector<Ints> input_orders, std::vector<Ints> output_orders,
                 const Ints& hidden) {
  options.team = current_team();
  options.orders = {std::move(input_orders), std::move(output_orders)};
  const Unlocked unlocked;
  Compiled compiled = compiler::compile(std::move(imported.graph), std::move(options));
  if (hidden.empty() || !compiled.portable) return compiled;
  graph::Graph lean = compiled.portable->expanded();
  int64_t position = 0;
  for (const graph::Value output : lean.remove_outputs_from(lean.writes().inputs.size())) {
    if (std::ranges::count(hidden, position++) == 0) lean.add_output(output);
  }
  lean.erase_unused();
  compiled.portable = std::make_shared<const graph::CompactGraph>(lean);
  return compiled;
}

/// Takes the inputs at the positions `prepared_from`.
Prepared prepare(const Compiled& compiled, const nb::list& weights) {
  std::vector<Array> arrays;
  for (const runtime::Parameter& input : compiled.preparation->signature().inputs)
    arrays.emplace_back(view_of(weights[arrays.size()], input.name), nullptr);
  std::vector<TensorView> views(arrays.size());
  std::ranges::transform(arrays, views.begin(), &Array::view);
  const runtime::Team team = current_team();
  const Unlocked unlocked;
  return {compiler::prepare(*compiled.preparation, views, team)};
}

/// Where some tensors are, and what they hold.
class Fingerprints {
 public:
  Fingerprints(const nb::list& tensors, const std::vector<bool>& have_counters, size_t samples) {
    for (const nb::handle tensor : tensors) {
      const TensorView view = view_of(tensor, "weight");
      entries_.push_back(
          {view.data,
           view.dtype,
           Ints(view.shape.begin(), view.shape.end()),
           Ints(view.strides.begin(), view.strides.end()),
           {view.extent(), view.shape.size(), have_counters.at(entries_.size()), samples}});
    }
  }

  bool match(const nb::list& tensors) const {
    for (size_t i = 0; i < entries_.size(); ++i) {
      // A storage that is resized moves, so one that has not is still large enough.
      const TensorView view = unchecked_view_of(tensors[i], "weight");
      const auto& [data, dtype, shape, strides, contents] = entries_[i];
      if (view.data != data || view.dtype != dtype || !std::ranges::equal(view.shape, shape) ||
          !std::ranges::equal(view.strides, strides))
        return false;
      if (!contents.matches(view.extent())) return false;
    }
    return true;
  }

 private:
  struct Entry {
    const std::byte* data;
    DType dtype;
    Ints shape;
    Ints strides;
    Fingerprint contents;
  };

  std::vector<Entry> entries_;
};

}  // namespace

void bind_compiler(nb::module_& module) {
  const nb::class_<Prepared> prepared(module, "Prepared");
  nb::class_<Compiled>(module, "Compiled")
      .def_ro("report", &Compiled::report)
      .def_ro("prepared_from", &Compiled::prepared_from)
      .def_prop_ro("needs_preparation", [](const Compiled& c) { return c.preparation != nullptr; })
      .def_prop_ro("given_sizes",
                   [](const Compiled& c) { return c.executable->signature().given_sizes(); })
      .def("prepare", prepare);
  module.def("compile", compile);
  nb::class_<Fingerprints>(module, "Fingerprints")
      .def(nb::init<const nb::list&, const std::vector<bool>&, size_t>())
      .def("match", &Fingerprints::match);
  module.attr("MOST_SAMPLES") = kMostSamples;
  module.def("note_uncounted_write", note_uncounted_write);
}

}  // namespace afterglow::python
