// Finds the tokens on which a transformer's outputs depend. A row is what a value holds for one
// token of one sequence.
#pragma once

#include <optional>
#include <unordered_map>

#include "graph/graph.h"

namespace afterglow::lower {

/// Where a value counts sequences and positions. Both are 0 if its first axis merges the two.
struct RowAxes {
  int64_t sequence = 0;
  int64_t position = 1;

  bool operator==(const RowAxes&) const = default;
  bool come_first() const { return sequence == 0 && position <= 1; }
};

/// The rows of a value that are read, if those may not be all.
struct RowsRead {
  RowAxes axes;
  /// If set, only this position of each sequence. Otherwise those of `RowAnalysis::is_read`.
  std::optional<Expr> position;
};

struct RowAnalysis {
  /// The numbers of sequences and of positions, as attention has them.
  Shape grid;
  std::unordered_map<graph::Value, RowsRead> rows;
  /// Bools of the grid's shape, which need no product to compute. Null if no row is left out.
  graph::Value is_read;
};

/// Works back from what leaves rows out: attention whose ranges hide keys from every query, a mask
/// on a result, and a slice or a gather of tokens. It adds nodes, which stay only if they are used.
RowAnalysis find_read_rows(graph::Graph& graph);

/// Whether each row of the node comes from the same row of this operand, and from no other.
/// If so, it returns the operand's axes, along which that may also broadcast.
std::optional<RowAxes> row_axes_of_operand(graph::Value node, size_t operand, RowAxes axes,
                                           const Shape& grid);

}  // namespace afterglow::lower
