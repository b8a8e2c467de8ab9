#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <system_error>

#include "afterglow/afterglow.h"
#include "serving/session.h"

using namespace afterglow;

/// By the numbers of `afterglow_dtype`, which are part of the ABI.
static constexpr std::array kCDTypes{DType::Bool, DType::U8,  DType::I8,   DType::I16, DType::I32,
                                     DType::I64,  DType::F16, DType::BF16, DType::F32, DType::F64};

static afterglow_dtype to_c(DType dtype) {
  return static_cast<afterglow_dtype>(std::ranges::find(kCDTypes, dtype) - kCDTypes.begin());
}

struct afterglow_model {  // NOLINT(readability-identifier-naming): C's
  afterglow_model(const storage::Source& source, int threads)
      : team{&runtime::own_threads(), threads > 0 ? threads : runtime::default_thread_count()},
        session(storage::read_model(source), options()) {
    for (const auto& [name, type] : session.signature().inputs)
      inputs.push_back(describe(name, type));
    for (const TensorType& type : session.signature().outputs)
      outputs.push_back(describe(fmt::format("output{}", outputs.size()), type));
  }

  compiler::Options options() const {
    auto result = compiler::Options::from_environment(compiler::Backend::Cpu);
    result.team = team;
    return result;
  }

  afterglow_tensor_info describe(std::string name, const TensorType& type) {
    Ints& shape = shapes.emplace_back();
    for (const Expr& size : type.shape) shape.push_back(size.is_constant() ? size.value() : -1);
    return {names.emplace_back(std::move(name)).c_str(), to_c(type.dtype), shape.size(),
            shape.data()};
  }

  runtime::Team team;
  serving::Session session;
  std::deque<std::string> names;
  std::deque<Ints> shapes;
  std::vector<afterglow_tensor_info> inputs;
  std::vector<afterglow_tensor_info> outputs;
};

namespace {

thread_local std::string last_error;

afterglow_status guarded(const auto& work) noexcept {
  const auto failed = [](afterglow_status status, const char* message) {
    try {
      last_error = message;
    } catch (const std::bad_alloc&) {
      last_error.clear();
    }
    return status;
  };
  try {
    work();
    return AFTERGLOW_OK;
  } catch (const FormatError& error) {
    return failed(AFTERGLOW_FORMAT_ERROR, error.what());
  } catch (const InputError& error) {
    return failed(AFTERGLOW_ARGUMENT_ERROR, error.what());
  } catch (const IndexError& error) {
    return failed(AFTERGLOW_INDEX_ERROR, error.what());
  } catch (const Error& error) {
    return failed(AFTERGLOW_OTHER_ERROR, error.what());
  } catch (const std::system_error& error) {
    return failed(AFTERGLOW_FILE_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return failed(AFTERGLOW_MEMORY_ERROR, "out of memory");
  } catch (const std::exception& error) {
    return failed(AFTERGLOW_INTERNAL_ERROR, error.what());
  }
}

void require_pointer(const void* pointer, std::string_view name, size_t count = 1) {
  require<InputError>(pointer != nullptr || count == 0, "{} is null", name);
}

/// The caller's tensors as views. Each thread reuses one, so that a call allocates nothing.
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

void check_output(const TensorView& given, const TensorType& type, const Sizes& sizes,
                  size_t position) {
  const auto fits = [&](const Expr& expected, int64_t size) { return sizes(expected) == size; };
  if (given.dtype != type.dtype || !std::ranges::equal(type.shape, given.shape, fits)) {
    fail<InputError>("output {}: expected {} {}, got {} {}", position, long_name(type.dtype),
                     sizes(type.shape), long_name(given.dtype), given.shape);
  }
  require_pointer(given.data, "an output's data", given.numel());
}

afterglow_status load(const auto& open_source, int threads, afterglow_model** model) {
  return guarded([&] {
    require_pointer(static_cast<void*>(model), "the place for the model");
    *model = nullptr;
    require<InputError>(threads >= 0, "the number of threads is negative");
    *model = new afterglow_model(
        open_source(), threads);  // NOLINT(bugprone-unhandled-exception-at-new): it is guarded
  });
}

}  // namespace

const char* afterglow_last_error() { return last_error.c_str(); }

size_t afterglow_dtype_size(afterglow_dtype dtype) {
  return static_cast<unsigned>(dtype) < kCDTypes.size() ? size_of(kCDTypes[dtype]) : 0;
}

afterglow_status afterglow_load(const char* path, int threads, afterglow_model** model) {
  const auto open_file = [&] {
    require_pointer(path, "the path");
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) throw std::system_error(errno, std::generic_category(), path);
    const std::shared_ptr<void> closer(nullptr, [file](void* /*unused*/) { close(file); });
    return storage::file_source(file);
  };
  return load(open_file, threads, model);
}

afterglow_status afterglow_load_memory(const void* bytes, size_t size, int threads,
                                       afterglow_model** model) {
  const auto open_bytes = [&] {
    require_pointer(bytes, "the pointer to the bytes", size);
    return storage::memory_source({static_cast<const std::byte*>(bytes), size});
  };
  return load(open_bytes, threads, model);
}

void afterglow_free(afterglow_model* model) { delete model; }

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
    const runtime::Signature& signature = model->session.signature();
    require<InputError>(position < signature.outputs.size(), "there is no output {}", position);
    require_pointer(shape, "the place for the shape", signature.outputs[position].shape.size());
    Views views;
    std::ranges::copy(
        signature.bind(views.of(inputs, input_count))(signature.outputs[position].shape), shape);
  });
}

afterglow_status afterglow_run(const afterglow_model* model, const afterglow_tensor* inputs,
                               size_t input_count, const afterglow_tensor* outputs,
                               size_t output_count) {
  return guarded([&] {
    thread_local Views input_views;
    thread_local Views output_views;
    thread_local std::vector<std::byte*> places;
    require_pointer(model, "the model");
    const runtime::Signature& signature = model->session.signature();
    const std::span<const TensorView> arguments = input_views.of(inputs, input_count);
    const Sizes sizes = signature.bind(arguments);
    require<InputError>(output_count == signature.outputs.size(), "expected {} outputs, got {}",
                        signature.outputs.size(), output_count);
    places.clear();
    for (const TensorView& output : output_views.of(outputs, output_count)) {
      check_output(output, signature.outputs[places.size()], sizes, places.size());
      places.push_back(output.data);
    }
    model->session.run({.inputs = arguments, .outputs = places, .team = model->team});
  });
}
