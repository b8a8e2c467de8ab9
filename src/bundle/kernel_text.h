// The pieces of C that both kinds of bundle have.
#pragma once

#include <span>
#include <string>

#include "image/image.h"

namespace afterglow::bundle {

std::string upper(std::string text);
std::string target_names(const image::Image& image);

std::string kernel_name(const std::string& bundle, size_t number);

/// Declares them as `kernel_function`s, and defines what they call beyond the C library.
std::string kernel_text(const std::string& bundle, std::span<const std::string> objects);

}  // namespace afterglow::bundle
