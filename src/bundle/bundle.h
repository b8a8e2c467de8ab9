// A model as the parts of a library that needs no compiler at run time. Its kernels are objects for
// the system's linker, and its weights are an image's.
#pragma once

#include <string>
#include <vector>

#include "driver/ahead.h"

namespace afterglow::bundle {

/// `source` includes the header as `name`.h. With the objects it makes the library.
struct Bundle {
  std::string header;
  std::string source;
  std::vector<std::string> objects;
};

struct Order {
  storage::Model model;
  size_t function;
  std::string name;
  /// Of one architecture.
  std::vector<Target> targets;
  compiler::Options options;
  /// Takes the weights.
  Sink sink;
};

/// The one function's steps become C, which works in the caller's memory. Throws UnsupportedError
/// unless that has a fixed size.
Bundle make_fixed_bundle(Order order);

/// The steps stay data, which libafterglow_runtime is to run. The model stands for the order's
/// function.
Bundle make_loadable_bundle(Order order);

}  // namespace afterglow::bundle
