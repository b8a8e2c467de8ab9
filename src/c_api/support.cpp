#include "c_api/support.h"

static thread_local std::string last_error;

const char* afterglow_version() { return AFTERGLOW_VERSION; }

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

}  // namespace afterglow::c_api
