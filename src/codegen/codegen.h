// From loops to machine code. This header is free of LLVM, and no other folder includes it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/machine_code.h"
#include "loops/ir.h"
#include "loops/target.h"

namespace afterglow::codegen {

/// Compiles each kernel, on up to `threads` threads.
std::vector<MachineCode> generate(std::span<const loops::Kernel* const> kernels,
                                  const loops::Target& target, int threads);

/// An ELF object for each kernel, for the system's linker. Its function is called `prefix` and the
/// kernel's position, and is hidden.
std::vector<std::string> generate_objects(std::span<const loops::Kernel* const> kernels,
                                          const loops::Target& target, std::string_view prefix,
                                          int threads);

/// The same code as text, for people and tests.
std::string assembly(const loops::Kernel& kernel, const loops::Target& target);

/// The BLAKE3 hash in hexadecimal. It is here because LLVM has it.
std::string digest(std::string_view bytes);

}  // namespace afterglow::codegen
