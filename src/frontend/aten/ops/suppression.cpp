// Non-maximum suppression: a loop that runs once for each box that is kept.
#include <cmath>

#include "frontend/aten/promotion.h"
#include "graph/control_flow.h"

namespace afterglow::aten {
namespace {

/// torchvision compares a float32 overlap with a float64 threshold.
double threshold_for(DType dtype, double exact) {
  const auto nearest = static_cast<float>(exact);
  if (dtype == DType::F64) return exact;
  return nearest > exact ? std::nextafter(nearest, -INFINITY) : nearest;
}

/// Only boxes of one class suppress each other, unless `classes` is null.
Value suppress(const Call& c, Value boxes, Value classes) {
  Graph& graph = c.graph();
  const Expr count = boxes.size(0);
  const Value scores = conformed(c["scores"].value(), {count});
  const Value order =
      c.run("aten::argsort", {{"self", scores}, {"dim", Expr(0)}, {"descending", true}}).value();
  const auto side = [&](int field) {
    return gather(remove_axes(slice(boxes, 1, field, 1), {1}), {order});
  };
  const auto [left, top, right, bottom] = std::tuple(side(0), side(1), side(2), side(3));
  const Value areas = (right - left) * (bottom - top);
  if (classes) classes = gather(classes, {order});
  const Value places = iota(graph, count);

  LoopBuilder loop(graph, count);
  const Value kept = loop.carry(full(graph, order.type(), 0));
  const Value total = loop.carry(scalar(graph, DType::I64, 0));
  const Value best = loop.carry(scalar(graph, DType::I64, 0));
  const Value is_left = loop.carry(full(graph, {DType::Bool, {count}}, true));
  const Expr place = bind_count(best, "box", count - 1);
  const auto own = [&](Value all) { return slice(all, 0, place, 1); };
  const auto shared = [&](Value low, Value high) {
    return maximum(minimum(high, own(high)) - maximum(low, own(low)), 0);
  };
  const Value common = shared(left, right) * shared(top, bottom);
  Value is_covered = common / (own(areas) + areas - common) >
                     threshold_for(boxes.dtype(), c["iou_threshold"].number());
  if (classes) is_covered = is_covered & equal(classes, own(classes));
  const Value still_left = is_left & ~is_covered & (places > size_value(graph, DType::I64, place));
  const Value end = size_value(graph, DType::I64, count);
  const Value next = reshape(reduce(Op::ReduceMin, select(still_left, places, end), {0}), {});
  loop.set_next(kept, update(kept, 0, loop.counter(), own(order)));
  loop.set_next(total, size_value(graph, DType::I64, loop.counter() + 1));
  loop.set_next(best, next);
  loop.set_next(is_left, still_left);
  const std::vector<Value> last = loop.finish(count - bind_count(next, "box", count));
  return slice(last[0], 0, 0, bind_count(last[1], "kept", count));
}

Value boxes_of(const Call& c) {
  require(c.self().rank() == 2 && c["scores"].value().rank() == 1,
          "expected a matrix of boxes and a vector of scores");
  return floating(conformed(c.self(), {c.self().size(0), 4}));
}

Value nothing_kept(const Call& c) {
  c.ignore({"idxs", "iou_threshold"});
  return full(c.graph(), {DType::I64, {0}}, 0);
}

Value nms(const Call& c) {
  const Value boxes = boxes_of(c);
  return boxes.size(0) == 0 ? nothing_kept(c) : suppress(c, boxes, {});
}

/// For few boxes torchvision moves each class apart from the others, which rounds the coordinates.
Value batched_nms(const Call& c) {
  constexpr int64_t kMostMoved = 1000;
  const Value boxes = boxes_of(c);
  if (boxes.size(0) == 0) return nothing_kept(c);
  const Value classes = conformed(c["idxs"].value(), {boxes.size(0)});
  const Value are_few = size_value(c.graph(), DType::I64, boxes.size(0)) <= kMostMoved;
  const Value offsets =
      insert_axis(convert(classes, boxes.dtype()), 1) * (reduce(Op::ReduceMax, boxes, {0, 1}) + 1);
  return suppress(c, select(are_few, boxes + offsets, boxes), select(are_few, 0, widened(classes)));
}

}  // namespace

void define_suppression(Library& library) {
  library.define_traced("torchvision::nms", nms);
  library.define_traced("afterglow::batched_nms", batched_nms);
}

}  // namespace afterglow::aten
