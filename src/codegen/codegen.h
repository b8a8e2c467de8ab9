// From loops to machine code. This header is free of LLVM, and no other folder includes it.
#pragma once

#include <string>

#include "base/machine_code.h"
#include "loops/ir.h"
#include "target/target.h"

namespace afterglow::codegen {

/// Any number of threads may generate at once. Throws std::bad_alloc if memory runs out.
MachineCode generate(const loops::Kernel& kernel, const Target& target);

/// An ELF object for the system's linker. Its function is called `name`, and is hidden.
std::string generate_object(const loops::Kernel& kernel, const Target& target,
                            const std::string& name);

/// The same code as text, for people and tests.
std::string assembly(const loops::Kernel& kernel, const Target& target);

}  // namespace afterglow::codegen
