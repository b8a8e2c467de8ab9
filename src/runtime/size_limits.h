// The sizes that a signature allows, in a form for people to read.
#pragma once

#include <string>
#include <vector>

#include "runtime/signature.h"

namespace afterglow::runtime {

struct SizeLimits {
  struct Allowed {
    std::string name;
    /// Empty if no value is allowed.
    Range range;
    /// The values inside the range that are not.
    std::vector<Range> holes;
  };

  std::vector<Allowed> sizes;
  /// Those that ranges and holes cannot say: between sizes, or repeating without end.
  std::vector<std::string> conditions;
};

SizeLimits limits_of(const Signature& signature);

/// In terms of the first variant's sizes. Each other one adds the values that it has fixed.
SizeLimits limits_of(std::span<const Signature> variants);

}  // namespace afterglow::runtime
