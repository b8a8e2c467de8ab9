// What the files of the C API share.
#pragma once

#include <system_error>

#include "afterglow/afterglow.h"
#include "base/error.h"

namespace afterglow::c_api {

/// Returns `status`, and keeps the message for `afterglow_last_error`.
afterglow_status failed(afterglow_status status, const char* message) noexcept;

afterglow_status guarded(const auto& work) noexcept {
  try {
    work();
    return AFTERGLOW_OK;
  } catch (const FormatError& error) {
    return failed(AFTERGLOW_FORMAT_ERROR, error.what());
  } catch (const InputError& error) {
    return failed(AFTERGLOW_ARGUMENT_ERROR, error.what());
  } catch (const IndexError& error) {
    return failed(AFTERGLOW_INDEX_ERROR, error.what());
  } catch (const CpuError& error) {
    return failed(AFTERGLOW_CPU_ERROR, error.what());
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

inline void require_pointer(const void* pointer, std::string_view name, size_t count = 1) {
  require<InputError>(pointer != nullptr || count == 0, "{} is null", name);
}

/// For the functions that return a new object through a pointer.
template <typename T>
afterglow_status make(T** place, const auto& make_it) {
  return guarded([&] {
    require_pointer(static_cast<void*>(place), "the place for the result");
    *place = nullptr;
    *place = make_it();
  });
}

}  // namespace afterglow::c_api
