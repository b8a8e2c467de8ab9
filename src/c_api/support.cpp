#include "c_api/support.h"

static thread_local std::string last_error;

const char* afterglow_last_error() { return last_error.c_str(); }

namespace afterglow::c_api {

afterglow_status failed(afterglow_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

storage::Source open_file(const char* path) {
  require_pointer(path, "the path");
  return storage::file_source(std::make_shared<const platform::File>(path));
}

runtime::Team team_of(int threads) {
  require<InputError>(threads >= 0, "the number of threads is negative");
  return {&runtime::own_threads(), threads > 0 ? threads : runtime::default_thread_count()};
}

serving::Module load_module(const storage::Model& model, runtime::Team team) {
  auto options = compiler::Options::from_environment(compiler::Backend::Cpu);
  options.team = team;
  return driver::compile_module(model, std::move(options));
}

}  // namespace afterglow::c_api
