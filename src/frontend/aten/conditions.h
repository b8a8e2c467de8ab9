// What operators ask of sizes. With fixed sizes a violation fails at once, and with varying ones it
// becomes a condition of the graph, so that the call which PyTorch would refuse is refused.
#pragma once

#include "base/error.h"
#include "graph/graph.h"

namespace afterglow::aten {

/// `message` says what is wrong where the condition does not hold.
template <typename E = Error, typename... Args>
void require_sizes(graph::Graph& graph, const Condition& condition,
                   fmt::format_string<Args...> message, Args&&... args) {
  if (always_holds(condition)) return;
  const std::string problem = fmt::format(message, std::forward<Args>(args)...);
  require<E>(!never_holds(condition), "{}", problem);
  graph.add_condition(
      {condition.margin,
       fmt::format("{} (or else {}: {})", condition.text, graph.origin().op, for_people(problem)),
       std::same_as<E, IndexError>});
}

/// The call fails with `problem` unless all of the bools are true.
void require_data(graph::Value holds, std::string_view problem);

/// `x`, with its sizes spelled as in `shape`. They must have the same values.
graph::Value conformed(graph::Value x, const Shape& shape);

/// A reshape whose numbers of elements may be equal only for some sizes, as from [n] to [n / 2, 2].
graph::Value checked_reshape(graph::Value x, const Shape& shape);

}  // namespace afterglow::aten
