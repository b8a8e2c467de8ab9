#pragma once

#include <string>

namespace afterglow::compiler {

/// The linker's hash of this library as it was loaded, LLVM included, in hexadecimal. Empty if a
/// tool has removed it.
const std::string& build_id();

}  // namespace afterglow::compiler
