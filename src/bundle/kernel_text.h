// The C that every kind of bundle has about its kernels.
#pragma once

#include <span>
#include <string>

namespace afterglow::bundle {

std::string kernel_name(const std::string& bundle, size_t number);

/// Declares them as `kernel_function`s, and defines what they call beyond the C library.
std::string kernel_text(const std::string& bundle, std::span<const std::string> objects);

}  // namespace afterglow::bundle
