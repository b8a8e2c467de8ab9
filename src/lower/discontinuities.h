// Finds where a small error can change a result by much.
#pragma once

#include <unordered_set>

#include "graph/graph.h"

namespace afterglow::lower {

/// The values whose exact zeros or whole numbers would reach a jump or a pole: a comparison, a
/// rounding, a conversion to integers, a division. A direct sum of masks or counts is exact, and
/// programs rely on that, but Winograd's method spreads its rounding errors over a whole tile.
std::unordered_set<graph::Value> ahead_of_discontinuities(const graph::Graph& graph);

}  // namespace afterglow::lower
