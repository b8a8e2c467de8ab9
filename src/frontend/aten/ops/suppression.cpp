// Non-maximum suppression: a loop that runs once for each box that is kept.
#include <cmath>

#include "frontend/aten/indices.h"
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

/// Which boxes are kept, in `order`. That goes by falling score within groups, and `ends` has the
/// position at which each box's group ends. An iteration reads only the rest of one group.
/// `most` is null, or how many of a group are kept, from 1 up.
Value survivors(Value boxes, Value order, Value ends, double threshold, Value most = {}) {
  Graph& graph = boxes.graph();
  const Expr count = boxes.size(0);
  const auto side = [&](int field) {
    return gather(remove_axes(slice(boxes, 1, field, 1), {1}), {order});
  };
  const Value left = side(0);
  const Value top = side(1);
  const Value right = side(2);
  const Value bottom = side(3);
  const Value areas = (right - left) * (bottom - top);

  LoopBuilder loop(graph, count);
  const Value is_left = loop.carry(full(graph, {DType::Bool, {count}}, true));
  const Value best = loop.carry(scalar(graph, DType::I64, 0));
  const Expr place = bind_count(best, "box", count - 1);
  const auto own = [&](Value all) { return slice(all, 0, place, 1); };
  const Expr after = place + 1;
  const Expr rivals = bind_count(own(ends) - size_value(graph, DType::I64, after), "rivals", count);
  const auto others = [&](Value all) { return slice(all, 0, after, rivals); };
  const auto shared = [&](Value low, Value high) {
    return maximum(minimum(others(high), own(high)) - maximum(others(low), own(low)), 0);
  };
  const Value common = shared(left, right) * shared(top, bottom);
  Value is_covered = common / (own(areas) + others(areas) - common) > threshold;
  const Value earlier = most ? loop.carry(scalar(graph, DType::I64, 0)) : Value();
  if (most) is_covered = is_covered | (earlier + 1 >= most);
  const Value still_left = update(is_left, 0, after, others(is_left) & ~is_covered);
  const Value candidates = select(others(still_left), iota(graph, rivals, after), own(ends));
  const Value next = reshape(minimum(reduce(Op::ReduceMin, candidates, {0}), own(ends)), {});
  loop.set_next(is_left, still_left);
  loop.set_next(best, next);
  if (most) loop.set_next(earlier, select(equal(next, reshape(own(ends), {})), 0, earlier + 1));
  return loop.finish(count - bind_count(next, "box", count))[0];
}

/// Only boxes of one class suppress each other, unless `classes` is null.
Value suppress(const Call& c, Value boxes, Value classes) {
  const Expr& count = boxes.size(0);
  const double threshold = threshold_for(boxes.dtype(), c["iou_threshold"].number());
  const Value scores = conformed(c["scores"].value(), {count});
  const Value order =
      c.run("aten::argsort", {{"self", scores}, {"dim", Expr(0)}, {"descending", true}}).value();
  const auto kept_of = [&](Value is_kept) { return gather(order, {true_positions(is_kept)}); };
  if (!classes) {
    const Value ends = broadcast(size_value(c.graph(), DType::I64, count), {count});
    return kept_of(survivors(boxes, order, ends, threshold));
  }
  const Value ranks = along_axis(Op::ArgSort, gather(classes, {order}), 0);  // which is stable
  const Value grouped = gather(order, {ranks});
  const Runs groups(insert_axis(gather(classes, {grouped}), 1));
  const Value most = c["most_per_class"] ? c["most_per_class"].value() : Value();
  const Value is_kept =
      survivors(boxes, grouped, gather(groups.ends, {groups.numbers}), threshold, most);
  return kept_of(scatter(Op::Scatter, full(c.graph(), is_kept.type(), false), {ranks}, is_kept));
}

Value boxes_of(const Call& c) {
  require(c.self().rank() == 2 && c["scores"].value().rank() == 1,
          "expected a matrix of boxes and a vector of scores");
  return floating(conformed(c.self(), {c.self().size(0), 4}));
}

Value nothing_kept(const Call& c) {
  c.ignore({"idxs", "iou_threshold", "keeps_coordinates", "most_per_class"});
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
  if (c["keeps_coordinates"].flag()) return suppress(c, boxes, classes);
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
