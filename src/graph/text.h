// The text form of a graph:
//
//   size n in [1, 512]
//   %x = input : f32[n, 2]
//   %0 = constant [0.5, 2] : f32[1, 2]
//   %1 = mul %x, %0 : f32[n, 2]
//   %2 = reduce_sum %1 axes=[1] : f32[n, 1]    # a comment
//   return %2
//
// An input that seldom changes is spelled `weight`. Only inputs and constants need their type, and
// any other is checked if it is given. `require n - 2` limits the sizes to where that is at least
// 0, and may end in a colon and the words for messages. A size's name has letters, digits, dots and
// underscores, and may end in a number in brackets. In a size, `/` rounds down, a sign binds to its
// number as in Python, and `int(mul(float(n), 0.7))` is a formula as in base/real.h.
//
// A range may be followed by a typical value, as in `~ 8`.
// `size t < n` declares a size from 0 to n - 1 that a node binds. `require_index` is for a
// condition whose failure is an index error. `writes [0]`, `state [0]` and `may_overlap` are the
// fields of Writes.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace afterglow::graph {

/// Deferred constants, and those with more than `most_elements` elements, show as `[...]`.
std::string print(const Graph& graph, int64_t most_elements = INT64_MAX);

/// For Graphviz.
std::string to_dot(const Graph& graph);

/// What the text leaves out.
struct Supplement {
  /// Adds the next of the constants that show as `[...]`.
  std::function<Value(Graph&, const TensorType&)> constant;
  /// Of the next node.
  std::function<std::shared_ptr<const Origin>()> origin;
  /// Of the next input, in place of its name in the text.
  std::function<std::string()> input_name;
};

/// Throws Error for a type beyond the limits in docs/format.md.
void check_limits(const TensorType& type);

/// Throws Error with the line and the cause, also for a graph beyond the limits in docs/format.md.
Graph parse(std::string_view text, const Supplement& supplement = {});

}  // namespace afterglow::graph
