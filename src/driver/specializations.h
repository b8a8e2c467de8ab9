// Compiles a function for its calls as they come.
#pragma once

#include "compiler/compiler.h"
#include "serving/module.h"
#include "storage/model.h"

namespace afterglow::driver {

/// They keep those that were used last. The options' pool of weights is shared as it is now, and
/// never added to.
std::shared_ptr<serving::Specializations> make_specializations(storage::Specializer specialize,
                                                               compiler::Options options);

}  // namespace afterglow::driver
