// Which groups can be computed a strip of rows at a time, and what they then need of their
// operands. Results are row-major, so a strip is a contiguous part, and the same share of each
// value.
#pragma once

#include <optional>

#include "kernels/group.h"
#include "target/target.h"

namespace afterglow::kernels {

/// The leading axes whose positions `Emitter::strip` counts. Nothing if the generator takes none.
std::optional<Shape> rows_of(const Group& group, const Target& target);
/// The elements in one of them.
Expr row_size(const Group& group);

/// What a strip of the result needs of a value in memory.
enum class Needs : uint8_t {
  Nothing,
  SameShare,
  /// The lines that the anchor's window covers, along the second axis of its operand.
  Window,
  Anything,
};

Needs needs_of(const Group& group, graph::Value value);

}  // namespace afterglow::kernels
