// Lets the functions of one model share their packed weights.
#pragma once

#include <string>
#include <unordered_map>

#include "base/array.h"

namespace afterglow::compiler {

/// What has been computed, by its recipe (graph/recipes.h). For one compilation at a time.
struct WeightPool {
  std::unordered_map<std::string, Array> arrays;
};

}  // namespace afterglow::compiler
