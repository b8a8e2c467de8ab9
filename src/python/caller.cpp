// Calls a compiled function on PyTorch's tensors or NumPy's arrays. A small model's whole call is a
// few microseconds, so the usual one allocates little but its results.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/bindings.h"
#include "python/dlpack.h"
#include "python/report.h"
#include "python/unlocked.h"
#include "serving/module.h"

namespace afterglow::python {
namespace {

/// Views that stay valid without the GIL, because they have their own shapes and strides.
class Views {
 public:
  void clear() { views_.clear(); }

  void add(const TensorView& view) {
    if (views_.size() == numbers_.size()) numbers_.emplace_back();
    Ints& numbers = numbers_[views_.size()];
    numbers.assign(view.shape.begin(), view.shape.end());
    numbers.insert(numbers.end(), view.strides.begin(), view.strides.end());
    const size_t rank = view.shape.size();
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
  std::vector<Array> arrays;  // NumPy's, which it keeps alive
  Ints given_sizes;
  std::vector<std::byte*> outputs;
};

/// What an allocator takes: a shape and strides.
using Layout = std::pair<nb::tuple, nb::tuple>;

Layout layout_for(const runtime::Parameter& result, const Ints& shape) {
  return {to_tuple(shape), to_tuple(result.strides_for(shape))};
}

void without_gil(const std::function<void()>& work) {
  const Unlocked unlocked;
  work();
}

class Caller {
 public:
  /// `allocators` are by dtype. `unwanted` lists, for each variant, the results that are left as
  /// None.
  Caller(const serving::Function& function, bool takes_arrays, std::vector<nb::object> allocators,
         std::vector<Ints> unwanted, int threads)
      : function_(&function),
        takes_arrays_(takes_arrays),
        allocators_(std::move(allocators)),
        unwanted_(std::move(unwanted)),
        given_sizes_(function.signature().given_sizes().size()),
        threads_(threads) {
    for (Ints& positions : unwanted_) std::ranges::sort(positions);
    for (const compiler::Compiled& variant : function.variants) {
      std::vector<std::optional<Layout>>& layouts = fixed_layouts_.emplace_back();
      for (const runtime::Parameter& result : variant.executable->signature().outputs) {
        const bool is_fixed = std::ranges::all_of(result.type.shape, &Expr::is_constant);
        layouts.push_back(is_fixed ? std::optional(layout_for(result, to_ints(result.type.shape)))
                                   : std::nullopt);
      }
    }
  }

  /// Takes the arguments; without a `state`, then its tensors; then the given sizes; and then what
  /// `prepare` returned, if that is needed. With several variants, the results end in the one's
  /// number.
  nb::list run(serving::State* state, const nb::args& arguments, TimedCall* timed = nullptr) const {
    // Taken and not borrowed, since allocating runs Python code that may call a model.
    thread_local Frame spare;
    Frame frame = std::move(spare);
    std::unique_lock<serving::Turns> turn;
    if (state != nullptr && !function_->state.empty()) turn = take_turn(state->turns());
    read_arguments(arguments, frame);
    serving::Invocation invocation(*function_, state, frame.inputs.get(), frame.given_sizes,
                                   without_gil);

    nb::list results;
    frame.outputs.clear();
    for (size_t i = 0; i < invocation.results().size(); ++i) {
      results.append(nb::none());
      frame.outputs.push_back(make_result(invocation, i, nullptr, results));
    }
    const auto allocate = [this, both = std::pair(&invocation, &results)](size_t i,
                                                                          const Ints& shape) {
      const nb::gil_scoped_acquire acquired;
      return make_result(*both.first, i, &shape, *both.second);
    };
    runtime::CallFrame call{
        .outputs = frame.outputs, .allocate = std::cref(allocate), .team = current_team(threads_)};
    if (timed != nullptr) {
      timed->seconds.resize(invocation.variant().report.kernels.size());
      call.launch_seconds = timed->seconds;
      if (auto& tasks = timed->task_seconds) call.task_seconds = &*tasks;
    }
    {
      const Unlocked unlocked;
      invocation.run(std::move(call));
    }
    if (timed != nullptr) timed->note_sizes(invocation.variant(), invocation.sizes());
    if (function_->variants.size() > 1) results.append(invocation.variant_number());
    frame.arrays.clear();
    spare = std::move(frame);
    return results;
  }

 private:
  void read_arguments(const nb::args& arguments, Frame& frame) const {
    const bool is_prepared = function_->variants[0].preparation != nullptr;
    const size_t end = arguments.size() - (is_prepared ? 1 : 0);
    const std::vector<runtime::Parameter>& inputs = function_->signature().inputs;
    ensure(given_sizes_ <= end && end - given_sizes_ <= inputs.size(),
           "the arguments have been counted");
    frame.inputs.clear();
    frame.given_sizes.clear();
    for (size_t i = 0; i < end - given_sizes_; ++i) {
      if (takes_arrays_ && i < function_->argument_count()) {
        frame.inputs.add(frame.arrays
                             .emplace_back(borrow_array(arguments[i], inputs[i].name,
                                                        function_->may_write_to(i)))
                             .view());
      } else {
        frame.inputs.add(view_of(arguments[i], inputs[i].name));
      }
    }
    for (size_t i = end - given_sizes_; i < end; ++i)
      frame.given_sizes.push_back(nb::cast<int64_t>(arguments[i]));
    if (!is_prepared) return;
    for (const Array& array : nb::cast<const Prepared&>(arguments[end]).arrays)
      frame.inputs.add(array.view());
  }

  /// Null if it is not wanted, or if its shape is neither given nor known yet.
  std::byte* make_result(const serving::Invocation& invocation, size_t position, const Ints* shape,
                         nb::list& results) const {
    if (std::ranges::binary_search(unwanted_[invocation.variant_number()],
                                   static_cast<int64_t>(position)))
      return nullptr;
    const runtime::Parameter& result = invocation.results()[position];
    std::optional<Layout> layout;
    if (!invocation.is_specialized())
      layout = fixed_layouts_[invocation.variant_number()][position];
    if (!layout) {
      const std::optional<Ints> known = shape != nullptr ? *shape : invocation.shape_of(position);
      if (!known) return nullptr;
      layout = layout_for(result, *known);
    }
    const nb::object made =
        allocators_[static_cast<size_t>(result.type.dtype)](layout->first, layout->second);
    results[position] = made;
    return takes_arrays_ ? borrow_array(made, result.name, false).view().data : data_of(made);
  }

  const serving::Function* function_;
  bool takes_arrays_;
  std::vector<nb::object> allocators_;
  std::vector<Ints> unwanted_;
  size_t given_sizes_;
  int threads_;
  std::vector<std::vector<std::optional<Layout>>> fixed_layouts_;  // by variant and result
};

}  // namespace

void bind_caller(nb::module_& module) {
  nb::class_<Caller>(module, "Caller")
      .def(nb::init<const serving::Function&, bool, std::vector<nb::object>, std::vector<Ints>,
                    int>(),
           nb::keep_alive<1, 2>())
      .def("run", [](const Caller& caller,
                     const nb::args& arguments) { return caller.run(nullptr, arguments); })
      .def("run_on", [](const Caller& caller, serving::State& state,
                        const nb::args& arguments) { return caller.run(&state, arguments); })
      .def(
          "time",
          [](const Caller& caller, serving::State* state, const nb::args& arguments) {
            TimedCall timed;
            const nb::list results = caller.run(state, arguments, &timed);
            return nb::make_tuple(results, std::move(timed));
          },
          nb::arg().none(), nb::arg())
      .def("time_tasks", [](const Caller& caller, const nb::args& arguments) {
        TimedCall timed;
        const auto& seconds = timed.task_seconds.emplace();
        caller.run(nullptr, arguments, &timed);
        return seconds;
      });
}

}  // namespace afterglow::python
