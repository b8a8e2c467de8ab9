// Slices, which both the view operators and their scatter forms need.
#pragma once

#include "frontend/aten/call.h"

namespace afterglow::aten {

/// Equally spaced positions along one axis. An empty one may start beyond its end.
struct Span {
  int64_t axis;
  Expr start;
  Expr length;
  Expr step = 1;
};

/// From the arguments dim, start, end and step, with Python's rules for the bounds.
Span slice_span(const Call& call);
/// From the arguments dim and index.
Span select_span(const Call& call);

/// `whole` with `part` in place of the span.
Value with_slice(Value whole, const Span& span, Value part);

}  // namespace afterglow::aten
