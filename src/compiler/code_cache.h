// Keeps machine code on disk, so that a later process need not run LLVM.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/machine_code.h"
#include "compiler/compiler.h"
#include "loops/ir.h"
#include "target/target.h"

namespace afterglow::compiler {

/// What `compute` gives for a subject with this build of the compiler: from the options' cache
/// folder if it is there, and otherwise computed and put there. Nothing that is wrong with the
/// folder or with an entry is an error.
std::string cached(const std::string& subject, const Options& options,
                   const std::function<std::string()>& compute);

/// The subject is all that the code generator is given: the target, and the kernels' identities,
/// which follow from the graph but not from its weights.
std::vector<MachineCode> cached_machine_code(std::span<const loops::Kernel> kernels,
                                             const Target& target, const Options& options);

}  // namespace afterglow::compiler
