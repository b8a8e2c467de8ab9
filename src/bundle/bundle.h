// A model as the parts of a library that needs no compiler at run time.
#pragma once

#include <string>
#include <vector>

#include "compiler/compiler.h"
#include "storage/model.h"

namespace afterglow::bundle {

/// `source` includes the header as `name`.h. With the objects it makes the library.
struct Bundle {
  std::string header;
  std::string source;
  std::vector<std::string> objects;
  bool is_for_arm;
};

/// Has code and weights for each of `targets`, which are of one architecture. The weights go to
/// `sink`, one target's at a time. Throws UnsupportedError for a model that a bundle cannot hold.
Bundle make_bundle(const storage::Function& function, const std::string& name,
                   const std::vector<std::string>& targets, compiler::Options options,
                   const Sink& sink);

}  // namespace afterglow::bundle
