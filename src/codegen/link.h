#pragma once

#include <llvm/ADT/StringRef.h>

#include "base/machine_code.h"

namespace afterglow::codegen {

/// Turns one position-independent ELF object into a flat image. LLVM's own linkers bind code
/// to an address in this process, whereas this image can be stored and run without LLVM.
MachineCode link(llvm::StringRef object_file, llvm::StringRef entry_name);

}  // namespace afterglow::codegen
