// A program's instructions as C.
#pragma once

#include <string>

#include "image/image.h"

namespace afterglow::bundle {

/// Defines a `struct program` with the target's name. Throws UnsupportedError for a size that C
/// would need floats for.
std::string program_text(const image::Variant& variant, const std::string& target,
                         const std::string& bundle);

}  // namespace afterglow::bundle
