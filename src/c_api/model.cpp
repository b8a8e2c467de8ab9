#include <algorithm>
#include <deque>

#include "c_api/loading.h"
#include "c_api/support.h"

using namespace afterglow;
using c_api::guarded;
using c_api::make;
using c_api::require_pointer;

/// By the numbers of `afterglow_dtype`, which are part of the ABI.
static constexpr std::array kCDTypes{DType::Bool, DType::U8,  DType::I8,  DType::I16,
                                     DType::I32,  DType::I64, DType::F16, DType::BF16,
                                     DType::F32,  DType::F64, DType::U16, DType::U32};

static afterglow_dtype to_c(DType dtype) {
  return static_cast<afterglow_dtype>(std::ranges::find(kCDTypes, dtype) - kCDTypes.begin());
}

// NOLINTBEGIN(readability-identifier-naming): C's

struct afterglow_state {
  serving::State state;
};

struct afterglow_model {
  /// What the handles of one model's functions share. It is freed through that of the first.
  struct Loaded {
    Loaded(const c_api::Loader& load, const afterglow_thread_pool* threads)
        : pool(threads), module(load(pool.team())), state(module.initial_state) {}

    c_api::Pool pool;
    serving::Module module;
    serving::State state;
    std::vector<std::unique_ptr<afterglow_model>> handles;
  };

  afterglow_model(Loaded& loaded, const serving::Function& function)
      : loaded(&loaded), function(&function) {
    for (size_t i = 0; i < function.argument_count(); ++i)
      inputs.push_back(describe(&runtime::Signature::inputs, i));
    for (size_t i = 0; i < function.result_count(); ++i) {
      outputs.push_back(describe(&runtime::Signature::outputs, i));
      if (!function.result_names.empty()) outputs.back().name = function.result_names[i].c_str();
    }
  }

  afterglow_tensor_info describe(std::vector<runtime::Parameter> runtime::Signature::* side,
                                 size_t position) {
    const runtime::Parameter& first = (function->signature().*side)[position];
    Ints& shape = shapes.emplace_back();
    for (const Expr& size : first.type.shape) {
      const auto agrees = [&](const runtime::Compiled& variant) {
        return (variant.executable->signature().*side)[position].type.shape[shape.size()] == size;
      };
      shape.push_back(size.is_constant() && std::ranges::all_of(function->variants, agrees)
                          ? size.value()
                          : -1);
    }
    return {first.name.c_str(), to_c(first.type.dtype), shape.size(), shape.data()};
  }

  Loaded* loaded;
  const serving::Function* function;
  std::deque<Ints> shapes;
  std::vector<afterglow_tensor_info> inputs;
  std::vector<afterglow_tensor_info> outputs;
};

// NOLINTEND(readability-identifier-naming)

namespace {

/// The caller's tensors as views.
class Views {
 public:
  std::span<const TensorView> of(const afterglow_tensor* tensors, size_t count) {
    require_pointer(tensors, "the array of tensors", count);
    views_.clear();
    strides_.resize(std::max(strides_.size(), count));
    for (const afterglow_tensor& tensor : std::span(tensors, count)) {
      require_pointer(tensor.shape, "a tensor's shape", tensor.rank);
      require<InputError>(afterglow_dtype_size(tensor.dtype) > 0, "a tensor has an unknown dtype");
      const std::span shape(tensor.shape, tensor.rank);
      Ints& strides = strides_[views_.size()];
      strides.resize(tensor.rank);
      int64_t stride = 1;
      for (size_t axis = tensor.rank; axis-- > 0;) {
        strides[axis] = stride;
        require<InputError>(
            shape[axis] >= 0 && !__builtin_mul_overflow(stride, shape[axis], &stride),
            "a tensor has the impossible shape {}", shape);
      }
      views_.push_back(
          {kCDTypes[tensor.dtype], static_cast<std::byte*>(tensor.data), shape, strides});
    }
    return views_;
  }

 private:
  std::vector<TensorView> views_;
  std::vector<Ints> strides_;
};

/// Each thread reuses one, so that a call allocates nothing.
struct RunFrame {
  Views inputs;
  Views outputs;
  std::vector<std::byte*> places;
};

/// A call that has its turn at the state.
struct Begun {
  Begun(const afterglow_model* model, afterglow_state* given, std::span<const TensorView> arguments)
      : state(state_for(model, given)),
        turn(model->function->state.empty() ? Turn() : Turn(state.turns())),
        invocation(*model->function, &state, arguments) {}

  static serving::State& state_for(const afterglow_model* model, afterglow_state* given) {
    require_pointer(model, "the model");
    if (given == nullptr) return model->loaded->state;
    require<InputError>(given->state.initial() == model->loaded->module.initial_state,
                        "the state belongs to another model");
    return given->state;
  }

  Ints known_shape(size_t output) const {
    std::optional<Ints> shape = invocation.shape_of(output);
    if (!shape)
      fail<InputError>("the shape of output {} comes from the data: use afterglow_call", output);
    return std::move(*shape);
  }

  using Turn = std::unique_lock<serving::Turns>;
  serving::State& state;
  Turn turn;
  serving::Invocation invocation;
};

void check_output(const TensorView& given, DType dtype, const Ints& shape, size_t position) {
  require<InputError>(given.dtype == dtype && std::ranges::equal(shape, given.shape),
                      "output {}: expected {} {}, got {} {}", position, long_name(dtype), shape,
                      long_name(given.dtype), given.shape);
  require_pointer(given.data, "an output's data", given.numel());
}

template <typename... Source>
afterglow_status load_model(afterglow_model** model, const afterglow_thread_pool* pool,
                            c_api::Loader (*from)(Source...), Source... source) {
  return make(model, [&] {
    auto loaded = std::make_unique<afterglow_model::Loaded>(from(source...), pool);
    for (const serving::Function& function : loaded->module.functions)
      loaded->handles.push_back(std::make_unique<afterglow_model>(*loaded, function));
    return loaded.release()->handles.front().get();
  });
}

}  // namespace

size_t afterglow_dtype_size(afterglow_dtype dtype) {
  return static_cast<unsigned>(dtype) < kCDTypes.size() ? size_of(kCDTypes[dtype]) : 0;
}

afterglow_status afterglow_load(const char* path, int threads, afterglow_model** model) {
  const afterglow_thread_pool own{.count = threads};
  return afterglow_load_with_pool(path, &own, model);
}

afterglow_status afterglow_load_memory(const void* bytes, size_t size, int threads,
                                       afterglow_model** model) {
  const afterglow_thread_pool own{.count = threads};
  return afterglow_load_memory_with_pool(bytes, size, &own, model);
}

afterglow_status afterglow_load_with_pool(const char* path, const afterglow_thread_pool* pool,
                                          afterglow_model** model) {
  return load_model(model, pool, c_api::from_source_file, path);
}

afterglow_status afterglow_load_memory_with_pool(const void* bytes, size_t size,
                                                 const afterglow_thread_pool* pool,
                                                 afterglow_model** model) {
  return load_model(model, pool, c_api::from_source_bytes, bytes, size);
}

afterglow_status afterglow_load_compiled(const char* path, const afterglow_thread_pool* pool,
                                         afterglow_model** model) {
  return load_model(model, pool, c_api::from_compiled_file, path);
}

afterglow_status afterglow_load_bundle(const afterglow_bundle* bundle, const char* weights,
                                       const afterglow_thread_pool* pool, afterglow_model** model) {
  return load_model(model, pool, c_api::from_bundle, bundle, weights);
}

void afterglow_free(afterglow_model* model) {
  if (model != nullptr) delete model->loaded;
}

size_t afterglow_function_count(const afterglow_model* model) {
  return model == nullptr ? 0 : model->loaded->handles.size();
}

const char* afterglow_function_name(const afterglow_model* model, size_t position) {
  if (position >= afterglow_function_count(model)) return nullptr;
  return model->loaded->module.functions[position].name.c_str();
}

const afterglow_model* afterglow_function(const afterglow_model* model, const char* name) {
  for (size_t i = 0; name != nullptr && i < afterglow_function_count(model); ++i) {
    if (model->loaded->module.functions[i].name == name) return model->loaded->handles[i].get();
  }
  return nullptr;
}

size_t afterglow_input_count(const afterglow_model* model) {
  return model == nullptr ? 0 : model->inputs.size();
}

size_t afterglow_output_count(const afterglow_model* model) {
  return model == nullptr ? 0 : model->outputs.size();
}

const afterglow_tensor_info* afterglow_input(const afterglow_model* model, size_t position) {
  return position < afterglow_input_count(model) ? &model->inputs[position] : nullptr;
}

const afterglow_tensor_info* afterglow_output(const afterglow_model* model, size_t position) {
  return position < afterglow_output_count(model) ? &model->outputs[position] : nullptr;
}

afterglow_status afterglow_output_shape(const afterglow_model* model,
                                        const afterglow_tensor* inputs, size_t input_count,
                                        size_t position, int64_t* shape) {
  return guarded([&] {
    require_pointer(model, "the model");
    require<InputError>(position < model->outputs.size(), "there is no output {}", position);
    require_pointer(shape, "the place for the shape", model->outputs[position].rank);
    Views views;
    const Ints known = Begun(model, nullptr, views.of(inputs, input_count)).known_shape(position);
    require<InputError>(known.size() == model->outputs[position].rank,
                        "output {} has another rank than the file declares: use afterglow_call",
                        position);
    std::ranges::copy(known, shape);
  });
}

afterglow_status afterglow_run(const afterglow_model* model, const afterglow_tensor* inputs,
                               size_t input_count, const afterglow_tensor* outputs,
                               size_t output_count) {
  return guarded([&] {
    // Taken and not borrowed, since the caller's pool may run another call on this thread
    // meanwhile.
    thread_local RunFrame spare;
    RunFrame frame = std::move(spare);
    auto& [input_views, output_views, places] = frame;
    Begun call(model, nullptr, input_views.of(inputs, input_count));
    const std::span<const runtime::Parameter> results = call.invocation.results();
    require<InputError>(output_count == results.size(), "expected {} outputs, got {}",
                        results.size(), output_count);
    places.clear();
    for (const TensorView& output : output_views.of(outputs, output_count)) {
      const size_t position = places.size();
      check_output(output, results[position].type.dtype, call.known_shape(position), position);
      places.push_back(output.data);
    }
    call.invocation.run({.outputs = places, .team = model->loaded->pool.team()});
    spare = std::move(frame);
  });
}

afterglow_status afterglow_call(const afterglow_model* model, afterglow_state* state,
                                const afterglow_tensor* inputs, size_t input_count,
                                afterglow_allocator allocate, void* context) {
  return guarded([&] {
    require<InputError>(allocate != nullptr, "the allocator is null");
    Views views;
    Begun call(model, state, views.of(inputs, input_count));
    const auto room_for = [&](size_t position, const Ints& shape) {
      afterglow_tensor_info output = model->outputs[position];
      output.rank = shape.size();
      output.shape = shape.data();
      void* room = allocate(context, position, &output);
      if (room == nullptr && std::ranges::count(shape, 0) == 0) throw std::bad_alloc();
      return static_cast<std::byte*>(room);
    };
    std::vector<std::byte*> places;
    while (places.size() < model->outputs.size()) {
      const std::optional<Ints> shape = call.invocation.shape_of(places.size());
      places.push_back(shape ? room_for(places.size(), *shape) : nullptr);
    }
    call.invocation.run(
        {.outputs = places, .allocate = room_for, .team = model->loaded->pool.team()});
  });
}

// NOLINTBEGIN(bugprone-unhandled-exception-at-new): `make` is guarded

afterglow_status afterglow_state_create(const afterglow_model* model, afterglow_state** state) {
  return make(state, [&] {
    require_pointer(model, "the model");
    return new afterglow_state{serving::State(model->loaded->module.initial_state)};
  });
}

afterglow_status afterglow_state_copy(const afterglow_state* original, afterglow_state** state) {
  return make(state, [&] {
    require_pointer(original, "the state");
    return new afterglow_state(*original);
  });
}

// NOLINTEND(bugprone-unhandled-exception-at-new)

afterglow_status afterglow_state_reset(afterglow_state* state) {
  return guarded([&] {
    require_pointer(state, "the state");
    state->state.reset();
  });
}

void afterglow_state_free(afterglow_state* state) { delete state; }
