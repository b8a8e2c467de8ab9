// Runs compiled code on PyTorch's tensors. A small model's whole call is a few microseconds, so
// nothing here allocates but the outputs.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/fingerprint.h"
#include "compiler/compiler.h"
#include "frontend/aten/importer.h"
#include "python/bindings.h"
#include "python/dlpack.h"
#include "python/unlocked.h"

namespace afterglow::python {
namespace {

/// Views that stay valid without the GIL, because they have their own shapes and strides.
class Views {
 public:
  void clear() { views_.clear(); }

  /// With its axes in the order in which the compiled code has them.
  void add(const TensorView& view, const Ints& order = {}) {
    if (views_.size() == numbers_.size()) numbers_.emplace_back();
    Ints& numbers = numbers_[views_.size()];
    const size_t rank = view.shape.size();
    numbers.resize(2 * rank);
    for (size_t axis = 0; axis < rank; ++axis) {
      const size_t from = order.size() == rank ? order[axis] : axis;
      numbers[axis] = view.shape[from];
      numbers[rank + axis] = view.strides[from];
    }
    views_.push_back(
        {view.dtype, view.data, std::span(numbers).first(rank), std::span(numbers).last(rank)});
  }

  std::span<const TensorView> get() const { return views_; }

 private:
  std::vector<TensorView> views_;
  std::vector<Ints> numbers_;
};

struct Frame {
  Views inputs;
  Ints given_sizes;
  std::vector<std::byte*> outputs;
};

/// The results of a preparation.
struct Prepared {
  std::vector<Array> arrays;
};

class Executable {
 public:
  /// An order lists a tensor's axes from the outermost in memory. An allocator is called with a
  /// shape and strides.
  Executable(aten::Imported& imported, compiler::Options options, std::vector<Ints> input_orders,
             std::vector<Ints> output_orders, std::vector<nb::object> allocators)
      : input_orders_(std::move(input_orders)),
        output_orders_(std::move(output_orders)),
        allocators_(std::move(allocators)) {
    options.team = current_team();
    {
      const Unlocked unlocked;
      compiled_ = compiler::compile(std::move(imported.graph), options);
    }
    if (signature().sizes.empty()) fixed_layouts_ = layouts({});
  }

  const compiler::Compiled& compiled() const { return compiled_; }
  const runtime::Signature& signature() const { return compiled_.executable->signature(); }

  /// Takes the inputs, the given sizes and then what `prepare` returned, if it is needed.
  nb::list run(const nb::args& arguments, Timings* timings = nullptr) const {
    // Taken and not borrowed, since allocating runs Python code that may call a model.
    thread_local Frame spare;
    Frame frame = std::move(spare);
    read_arguments(arguments, frame);
    const bool is_fixed = signature().sizes.empty();
    const Sizes sizes =
        is_fixed ? Sizes() : signature().bind(frame.inputs.get(), frame.given_sizes);
    const std::vector<Layout> varying = is_fixed ? std::vector<Layout>() : layouts(sizes);

    nb::list outputs;
    frame.outputs.clear();
    for (size_t i = 0; i < allocators_.size(); ++i) {
      const auto& [shape, strides] = (is_fixed ? fixed_layouts_ : varying)[i];
      const nb::object output = allocators_[i](shape, strides);
      frame.outputs.push_back(data_of(output));
      outputs.append(output);
    }
    runtime::Call call{.inputs = frame.inputs.get(),
                       .outputs = frame.outputs,
                       .team = current_team(),
                       .given_sizes = frame.given_sizes};
    if (timings != nullptr) timings->watch(call, compiled_.report, sizes);
    {
      const Unlocked unlocked;
      compiled_.executable->run(call);
    }
    spare = std::move(frame);
    return outputs;
  }

  /// Takes the inputs at the positions `prepared_from`.
  Prepared prepare(const nb::list& weights) const {
    Views views;
    for (size_t i = 0; i < compiled_.prepared_from.size(); ++i) {
      const size_t input = compiled_.prepared_from[i];
      views.add(view_of(weights[i], signature().inputs[input].name), input_orders_[input]);
    }
    const runtime::Team team = current_team();
    const Unlocked unlocked;
    return {compiler::prepare(*compiled_.preparation, views.get(), team)};
  }

 private:
  using Layout = std::pair<nb::tuple, nb::tuple>;

  std::vector<Layout> layouts(const Sizes& sizes) const {
    std::vector<Layout> result;
    for (size_t i = 0; i < output_orders_.size(); ++i) {
      const Ints shape = sizes(signature().outputs.at(i).shape);
      Ints at_least_one = shape;  // as PyTorch counts an empty axis in strides
      std::ranges::replace(at_least_one, 0, 1);
      const Ints undo = inverse_permutation(output_orders_[i]);
      result.emplace_back(to_tuple(pick(shape, undo)),
                          to_tuple(pick(contiguous_strides(at_least_one), undo)));
    }
    return result;
  }

  void read_arguments(const nb::args& arguments, Frame& frame) const {
    const size_t tensors = input_orders_.size();
    const size_t end = arguments.size() - (compiled_.preparation ? 1 : 0);
    ensure(tensors <= end && end <= arguments.size(), "the caller has counted the arguments");
    frame.inputs.clear();
    frame.given_sizes.clear();
    for (size_t i = 0; i < tensors; ++i)
      frame.inputs.add(view_of(arguments[i], signature().inputs[i].name), input_orders_[i]);
    for (size_t i = tensors; i < end; ++i)
      frame.given_sizes.push_back(nb::cast<int64_t>(arguments[i]));
    if (!compiled_.preparation) return;
    for (const Array& array : nb::cast<const Prepared&>(arguments[end]).arrays)
      frame.inputs.add(array.view());
  }

  compiler::Compiled compiled_;
  std::vector<Ints> input_orders_;
  std::vector<Ints> output_orders_;
  std::vector<nb::object> allocators_;
  std::vector<Layout> fixed_layouts_;
};

/// Where some tensors are, and what they hold.
class Fingerprints {
 public:
  Fingerprints(const nb::list& tensors, const std::vector<bool>& have_counters) {
    for (const nb::handle tensor : tensors) {
      const TensorView view = view_of(tensor, "weight");
      entries_.push_back({view.data,
                          Ints(view.strides.begin(), view.strides.end()),
                          {view.extent(), view.shape.size(), have_counters.at(entries_.size())}});
    }
  }

  bool match(const nb::list& tensors) const {
    for (size_t i = 0; i < entries_.size(); ++i) {
      const TensorView view = view_of(tensors[i], "weight");
      const auto& [data, strides, contents] = entries_[i];
      if (view.data != data || !std::ranges::equal(view.strides, strides)) return false;
      if (!contents.matches(view.extent())) return false;
    }
    return true;
  }

 private:
  struct Entry {
    const std::byte* data;
    Ints strides;
    Fingerprint contents;
  };

  std::vector<Entry> entries_;
};

}  // namespace

void bind_executable(nb::module_& module) {
  const nb::class_<Prepared> prepared(module, "Prepared");
  nb::class_<Executable>(module, "Executable")
      .def(nb::init<aten::Imported&, compiler::Options, std::vector<Ints>, std::vector<Ints>,
                    std::vector<nb::object>>())
      .def_prop_ro("report", [](const Executable& e) { return e.compiled().report; })
      .def_prop_ro("needs_preparation",
                   [](const Executable& e) { return e.compiled().preparation != nullptr; })
      .def_prop_ro("prepared_from", [](const Executable& e) { return e.compiled().prepared_from; })
      .def_prop_ro("given_sizes", [](const Executable& e) { return e.signature().given_sizes(); })
      .def_prop_ro("portable", [](const Executable& e) { return e.compiled().portable; })
      .def("prepare", &Executable::prepare)
      .def("run", [](const Executable& e, const nb::args& arguments) { return e.run(arguments); })
      .def("time", [](const Executable& e, const nb::args& arguments) {
        Timings timings;
        const nb::list outputs = e.run(arguments, &timings);
        return nb::make_tuple(outputs, timings.seconds, timings.multiply_adds);
      });
  nb::class_<Fingerprints>(module, "Fingerprints")
      .def(nb::init<const nb::list&, const std::vector<bool>&>())
      .def("match", &Fingerprints::match);
  module.def("note_uncounted_write", note_uncounted_write);
}

}  // namespace afterglow::python
