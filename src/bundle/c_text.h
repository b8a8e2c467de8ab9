// The C that surrounds a bundle's kernels.
#pragma once

#include <string>
#include <vector>

#include "bundle/program_text.h"

namespace afterglow::bundle {

struct Contents {
  std::string name;
  std::vector<Variant> variants;  // the fastest first
  /// The last bytes of the weights, which tell whether they are this bundle's.
  std::string stamp;
  int64_t weight_bytes = 0;
  bool calls_float16_conversions = false;
};

/// What the names of a variant's kernels begin with.
std::string kernel_prefix(const std::string& name, const Target& target);

std::string write_header(const Contents& contents);
std::string write_source(const Contents& contents);

}  // namespace afterglow::bundle
