// Keeps machine code on disk, so that a later process need not run LLVM.
#pragma once

#include <span>
#include <vector>

#include "base/machine_code.h"
#include "compiler/compiler.h"
#include "loops/ir.h"
#include "target/target.h"

namespace afterglow::compiler {

/// The code of `kernels`, from the options' cache folder if it is there, and otherwise generated
/// and put there. The key is all that the code generator is given: the kernels' identities, which
/// follow from the graph but not from its weights, the target, and this build of the compiler.
/// Nothing that is wrong with the folder or with an entry is an error: the code is generated again.
std::vector<MachineCode> cached_machine_code(std::span<const loops::Kernel> kernels,
                                             const Target& target, const Options& options);

}  // namespace afterglow::compiler
