// Lets the functions of one model share their packed weights.
#pragma once

#include <string>
#include <unordered_map>

#include "graph/graph.h"

namespace afterglow::compiler {

/// Names each value that follows from constants by how it is made, so that it has the same name in
/// any graph. A constant counts by its elements, and a deferred one by its name.
class Recipes {
 public:
  const std::string& of(graph::Value value);

 private:
  std::unordered_map<graph::Value, std::string> known_;
};

/// What has been computed, by its recipe. For one compilation at a time.
struct WeightPool {
  std::unordered_map<std::string, Array> arrays;
};

}  // namespace afterglow::compiler
