// What makes two kernels the same.
#pragma once

#include <string>

#include "loops/ir.h"

namespace afterglow::loops {

/// Every field of the kernel as bytes, apart from the names of its symbols. Kernels with equal
/// identities have the same code, whichever models or processes they come from.
std::string identity(const Kernel& kernel);

}  // namespace afterglow::loops
