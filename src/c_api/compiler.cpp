// How libafterglow loads what holds no code.
#include "c_api/loading.h"
#include "c_api/support.h"
#include "driver/module.h"
#include "frontend/onnx/files.h"
#include "frontend/onnx/model.h"

namespace afterglow::c_api {

static serving::Module compile(const storage::Model& model, runtime::Team team) {
  auto options = compiler::Options::from_environment(compiler::Backend::Cpu);
  options.team = team;
  return driver::compile_module(model, std::move(options));
}

Loader from_source_file(const char* path) {
  require_pointer(path, "the path");
  return [path](runtime::Team team) {
    const storage::Source source =
        storage::file_source(std::make_shared<const platform::File>(path));
    if (!onnx::is_model(source)) return compile(storage::read_model(source), team);
    return compile(onnx::import_model(onnx::read_model(onnx::open_model(path), path)), team);
  };
}

Loader from_source_bytes(const void* bytes, size_t size) {
  require_pointer(bytes, "the pointer to the bytes", size);
  return [contents = std::span(static_cast<const std::byte*>(bytes), size)](runtime::Team team) {
    const storage::Source source = storage::memory_source(contents);
    if (!onnx::is_model(source)) return compile(storage::read_model(source), team);
    // Specializations may read it later.
    const auto copy =
        std::make_shared<const std::vector<std::byte>>(contents.begin(), contents.end());
    return compile(onnx::import_model(onnx::read_model(storage::memory_source(*copy, copy), {})),
                   team);
  };
}

}  // namespace afterglow::c_api
