// Puts neighbouring groups into one kernel.
//
// Where intermediate results exceed the cache and the weights do not, a chain of layers runs a
// strip of rows at a time, and hands them on in scratch. Products of one operand, such as queries,
// keys and values, run side by side, so that the threads wait for each other only once.
#pragma once

#include <optional>
#include <vector>

#include "graph/scopes.h"
#include "kernels/group.h"
#include "target/target.h"

namespace afterglow::schedule {

/// Each value of a chain is `images` times some lines, and a strip is some lines of one image.
struct Strips {
  Expr images;
  /// For each group, how many lines an image has, and how many of its rows make one.
  Shape lines;
  Shape rows_per_line;
  /// The group that reads the one before through a window, or 0.
  size_t window = 0;
  /// How many of the last group's lines the cache holds.
  int64_t fitting_lines = 0;
};

/// The groups of one kernel, in order.
struct Chain {
  std::vector<kernels::Group> groups;
  /// The values that it stores.
  std::vector<graph::Value> results;
  /// Without these, no group reads another.
  std::optional<Strips> strips;
};

std::vector<Chain> make_chains(const graph::Graph& graph, const graph::Scopes& scopes,
                               const std::vector<kernels::Group>& groups, const Target& target);

}  // namespace afterglow::schedule
