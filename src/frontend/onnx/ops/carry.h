// The values that a Loop carries. The graph's keep their shapes, while ONNX's may grow or shrink.
#pragma once

#include "graph/builders.h"
#include "graph/control_flow.h"

namespace afterglow::onnx {

/// An axis of a carried value whose size changes. The value is then the start of a buffer with room
/// to spare, and its size is carried too.
struct ElasticAxis {
  int64_t axis;
  /// The buffer's size.
  Expr room;
  /// The most that an iteration adds, if that is known outside the loop.
  std::optional<Expr> growth;
};

class Carry {
 public:
  Carry(graph::LoopBuilder& loop, graph::Value first, std::vector<ElasticAxis> axes);

  /// What an iteration starts with.
  graph::Value now() const { return now_; }
  /// Gives 1 if it fits, and else 0, which has to end the loop.
  Expr set_next(graph::LoopBuilder& loop, graph::Value next) const;

  /// How many of the loop's results are its own: the buffer, and then each elastic size.
  int64_t result_count() const { return 1 + std::ssize(axes_); }
  /// From those, if it always fitted.
  graph::Value last(std::span<const graph::Value> results) const;

 private:
  graph::Value in_buffer(graph::Value x) const;

  std::vector<ElasticAxis> axes_;
  std::vector<graph::Value> carried_;
  graph::Value now_;
};

}  // namespace afterglow::onnx
