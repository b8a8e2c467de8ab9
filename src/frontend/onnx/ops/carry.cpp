#include "frontend/onnx/ops/carry.h"

namespace afterglow::onnx {

using namespace graph;

Carry::Carry(LoopBuilder& loop, Value first, std::vector<ElasticAxis> axes)
    : axes_(std::move(axes)), carried_{loop.carry(in_buffer(first))} {
  for (const ElasticAxis& elastic : axes_)
    carried_.push_back(loop.carry(size_value(first.graph(), DType::I64, first.size(elastic.axis))));
  now_ = last(carried_);
}

Expr Carry::set_next(LoopBuilder& loop, Value next) const {
  loop.set_next(carried_[0], in_buffer(next));
  Expr fits = 1;
  for (size_t i = 0; i < axes_.size(); ++i) {
    const Expr& size = next.size(axes_[i].axis);
    loop.set_next(carried_[i + 1], size_value(next.graph(), DType::I64, size));
    fits = min(fits, indicator(at_most(size, axes_[i].room)));
  }
  return fits;
}

Value Carry::last(std::span<const Value> results) const {
  Value x = results[0];
  for (size_t i = 0; i < axes_.size(); ++i)
    x = slice(x, axes_[i].axis, 0, bind_count(results[i + 1], "length", axes_[i].room));
  return x;
}

Value Carry::in_buffer(Value x) const {
  const Shape none(x.rank());
  for (const auto& [axis, room, growth] : axes_) {
    x = slice(x, axis, 0, min(x.size(axis), room));
    x = pad(x, none, replaced(none, axis, room - x.size(axis)));
  }
  return x;
}

}  // namespace afterglow::onnx
