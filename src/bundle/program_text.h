// A program's instructions as C.
#pragma once

#include <string>

#include "runtime/program.h"
#include "target/target.h"

namespace afterglow::bundle {

/// One target's part of a bundle.
struct Variant {
  const Target* target;
  runtime::Program program;  // without its constants
  size_t kernels;
  Ints weight_offsets;  // of those constants
};

/// Defines a `struct program` with the target's name. `prefix` starts the names of its kernels.
/// Throws UnsupportedError for a size that C would need floats for.
std::string program_text(const Variant& variant, const std::string& prefix);

}  // namespace afterglow::bundle
