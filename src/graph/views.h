// Views as maps between indices.
#pragma once

#include "graph/graph.h"

namespace afterglow::graph {

/// Where in its operand a view's element `index` is.
Index operand_index(Value view, const Index& index);

/// The inverse, for a reshape or a transpose.
Index result_index(Value view, const Index& index);

/// Where element `index` of a broadcast result is in an operand of `shape`.
Index broadcast_index(const Index& index, const Shape& shape);

}  // namespace afterglow::graph
