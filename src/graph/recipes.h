// Tells weights apart across graphs.
#pragma once

#include <string>
#include <unordered_map>

#include "graph/graph.h"

namespace afterglow::graph {

/// Names each value that follows from constants by how it is made, so that it has the same name in
/// any graph. A constant counts by its elements, and a deferred one by its name.
class Recipes {
 public:
  const std::string& of(Value value);

 private:
  std::unordered_map<Value, std::string> known_;
};

}  // namespace afterglow::graph
