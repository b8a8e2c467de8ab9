#include "kernels/emitter.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "graph/builders.h"
#include "graph/updates.h"
#include "graph/views.h"
#include "kernels/accesses.h"
#include "kernels/iteration.h"
#include "loops/lanes.h"
#include "loops/math.h"
#include "target/tuning.h"

namespace afterglow::kernels {

using graph::Op;

/// The denominator of a sigmoid.
static bool is_one_plus_exp(graph::Value node) {
  if (!node.is(Fn::Add) || node.operand(0).rank() != 0 || !node.operand(1).is(Fn::Exp))
    return false;
  const std::optional<Scalar> addend = graph::as_scalar(node.operand(0));
  return addend && addend->to_double() == 1;
}

/// Whether a node is the minimum or maximum with a tensor of constants that has no NaN.
static bool has_limits_without_nan(graph::Value node) {
  if ((!node.is(Fn::Min) && !node.is(Fn::Max)) || node.dtype() != DType::F32) return false;
  const graph::Value limits = node.operand(1);
  return limits.rank() > 0 && is_small_constant(limits) &&
         std::ranges::none_of(limits->data.values<double>(),
                              [](double x) { return std::isnan(x); });
}

/// Whether a node rounds a number that has been clamped to a byte's range, and converts it.
static bool quantizes(graph::Value node) {
  const auto bounds = [](graph::Value x, Fn fn) {
    const std::optional<Scalar> limit = x.is(fn) ? graph::as_scalar(x.operand(1)) : std::nullopt;
    return limit && std::abs(limit->to_double()) <= 255;
  };
  const graph::Value x = node.operand(0);
  return is_byte(node.dtype()) && x.dtype() == DType::F32 && x.is(Fn::Round) &&
         bounds(x.operand(0), Fn::Min) && bounds(x.operand(0).operand(0), Fn::Max);
}

/// The sizes of the axes that a node indexes by data.
static Shape indexed_sizes(graph::Value node) {
  if (graph::is_scatter(node->op)) {
    const graph::Attributes window = window_of(node);
    return pick(window.shape, window.axes);
  }
  if (node.is(Op::Gather))
    return pick(node.operand(0).shape(), axis_range(0, std::ssize(node->operands) - 1));
  return node.is(Op::SampleSum) ? Shape{node.operand(0).size(0)} : Shape();
}

static Fault out_of_range(graph::Value node, const Expr& size) {
  return {true,
          fmt::format("index out of range for a dimension of size {}: {}", size, *node->origin)};
}

Emitter::Emitter(Frame& frame, const Group& group, const Plan& plan)
    : frame_(&frame), builder_(frame.builder()), group_(&group), plan_(plan) {
  for (const graph::Value member : group.members) refuse_empty_axes(member);
}

// An empty axis has no position to go on with. Testing that once costs the loops nothing.
void Emitter::refuse_empty_axes(graph::Value node) {
  for (const Expr& size : indexed_sizes(node)) {
    if (always_lt(0, size)) continue;
    const graph::Value moved = graph::is_scatter(node->op) ? node.operand(1) : node;
    builder_.check_first((builder_.index(size) <= 0) & (0 < builder_.index(numel(moved.shape()))),
                         frame_->number_of(out_of_range(node, 0)));
  }
}

void Emitter::describe(std::string kind, std::string decisions) {
  kind_ = std::move(kind);
  decisions_ = std::move(decisions);
}

int64_t Emitter::vectors_at_once() const {
  const bool is_slow = std::ranges::any_of(group_->members, [](graph::Value node) {
    return node.is(Op::Map) && loops::is_slow(node->attributes.fn);
  });
  return is_slow ? tuning::kInterleavedVectors : 1;
}

loops::Pointer Emitter::dense(graph::Value value) {
  for (; computes(value); value = value.operand(0)) ensure(value.is(Op::Reshape), "it is dense");
  return frame_->source(value);
}

loops::Pointer Emitter::matrix(size_t position, const Index& batch) {
  const graph::Value x = anchor().operand(position);
  const Shape outer = trimmed(x.shape(), 0, x.rank() - std::ssize(batch));
  const Expr size = numel(trimmed(x.shape(), std::ssize(batch), 0));
  const Index at = graph::broadcast_index(batch, outer);
  if (!picks_matrices(anchor(), position) || !computes(x))
    return builder_.advance(dense(x), flatten(at, outer) * size);
  const Expr chosen = checked_index(x, element(x.operand(1), at), x.operand(0).size(0));
  return builder_.advance(dense(x.operand(0)), chosen * size);
}

loops::Value Emitter::element(graph::Value value, const Index& index, const Mask& mask) {
  known_.clear();
  return visit(value, index, mask);
}

void Emitter::finish(const Index& index, loops::Value value, const Mask& mask) {
  finished_ = value;
  finish_root(group_->index_in_root(index), mask);
}

void Emitter::finish(std::span<const Finished> elements) {
  const int64_t share = even_share(std::ssize(elements), vectors_at_once());
  while (!elements.empty()) {
    const std::span some = elements.first(std::min<size_t>(share, elements.size()));
    builder_.interleave(some.size(),
                        [&](size_t i) { finish(some[i].index, some[i].value, some[i].mask); });
    elements = elements.subspan(some.size());
  }
}

loops::Value Emitter::after_epilogue(const Index& index, loops::Value value) {
  finished_ = value;
  return element(group_->root, group_->index_in_root(index));
}

void Emitter::finish_root(const Index& index, const Mask& mask) {
  builder_.store(result(), group_->offset_in_result(index), element(group_->root, index, mask),
                 mask);
}

void Emitter::store_root(const Index& first, loops::Value elements) {
  const int lanes = elements.type.lanes;
  builder_.store(result(), group_->offset_in_result(first) + builder_.lane(lanes, lanes), elements);
}

void Emitter::for_each_row_of_square(const Expr& top, const Expr& rows, const Expr& lane,
                                     const Expr& columns, const loops::Builder::Body& body) {
  Square square{top, rows, lane, columns};
  square_ = &square;
  for (; square.row < builder_.target().lanes() && !always_le(rows, square.row); ++square.row) {
    builder_.when(square.row == 0 ? Mask() : builder_.where_less(square.row, rows),
                  [&] { body(top + square.row); });
  }
  square_ = nullptr;
}

std::optional<loops::Value> Emitter::row_of(Square& square, graph::Value value,
                                            const Expr& offset) {
  const std::optional<Expr> stride = offset.stride_of(square.lane);
  if (!stride || *stride == 0 || *stride == 1 || offset.stride_of(square.top) != Expr(1))
    return std::nullopt;
  const Expr corner = offset - *stride * square.lane - square.row;
  for (const Square::Loaded& loaded : square.loaded) {
    if (loaded.value == value && loaded.corner == corner) return loaded.rows[square.row];
  }
  if (square.row != 0) return std::nullopt;  // later rows may be in a branch
  const int lanes = builder_.target().lanes();
  const Lanes down = vector_at(builder_, 0, square.rows, lanes);
  std::vector<loops::Value> columns(lanes);
  for (int i = 0; i < lanes; ++i) {
    columns[i] =
        builder_.load(frame_->source(value),
                      corner + *stride * min(i, square.columns - 1) + down.position, down.mask);
  }
  return square.loaded.emplace_back(value, corner, loops::transpose(std::move(columns))).rows[0];
}

loops::Value Emitter::load(graph::Value value, const Expr& offset, const Mask& mask) {
  const auto row = square_ != nullptr ? row_of(*square_, value, offset) : std::nullopt;
  return row ? *row : builder_.load(frame_->source(value), offset, mask);
}

loops::Value Emitter::visit(graph::Value value, const Index& index, const Mask& mask) {
  // Fusion lets the anchor in only where its users want exactly the element just finished.
  if (value == anchor()) return finished_;
  const loops::Id mask_id = mask ? mask->id : loops::kNone;
  for (const Known& known : known_[value]) {
    if (known.index == index && known.mask == mask_id) return known.value;
  }
  loops::Value result;
  if (const std::optional<Scalar> number = graph::as_scalar(value)) {
    result = builder_.literal(value.dtype(), *number);
  } else if (computes(value)) {
    result = compute(value, index, mask);
  } else {
    result = load(value, flatten(index, value.shape()), mask);
  }
  known_[value].push_back({index, mask_id, result});
  return result;
}

loops::Value Emitter::visit_elsewhere(graph::Value value, const Index& index, const Mask& mask) {
  Square* const square = std::exchange(square_, nullptr);
  const loops::Value result = visit(value, index, mask);
  square_ = square;
  return result;
}

loops::Value Emitter::compute(graph::Value node, const Index& index, const Mask& mask) {
  switch (node->op) {
    case Op::Iota: return builder_.index(node->attributes.starts[0] + index[0]);
    case Op::Map: return map(node, index, mask);
    case Op::Convert: return convert(node, index, mask);
    case Op::Pad: return pad(node, index, mask);
    case Op::Gather: return gather(node, index, mask);
    default: return visit(node.operand(0), operand_index(node, index), mask);
  }
}

loops::Value Emitter::map(graph::Value node, const Index& index, const Mask& mask) {
  if (const graph::Value sum = node->operands.back();
      node.is(Fn::Div) && is_one_plus_exp(sum) && computes(sum) && computes(sum.operand(1))) {
    const auto at = [&](graph::Value x) {
      return visit(x, graph::broadcast_index(index, x.shape()), mask);
    };
    const loops::Value divisor = loops::one_plus_exp(at(sum.operand(1).operand(0)));
    return at(node.operand(0)) / divisor;
  }
  std::vector<loops::Value> operands;
  for (const graph::Value operand : node->operands) {
    operands.push_back(visit(operand, graph::broadcast_index(index, operand.shape()), mask));
  }
  if ((node.is(Fn::Div) || node.is(Fn::Rem)) && is_integer(node.dtype())) {
    check(equal(operands[1], 0), mask,
          {false, fmt::format("ZeroDivisionError: integer division by zero: {}", *node->origin)});
  }
  if (const auto base = node.is(Fn::Pow) ? graph::as_scalar(node.operand(0)) : std::nullopt;
      base && base->to_double() == 2)
    return loops::exp2(operands[1]);
  if (has_limits_without_nan(node)) {  // then this is one instruction, and not three
    const auto [x, limit] = std::pair(operands[0], operands[1]);
    return select(node.is(Fn::Max) ? x < limit : limit < x, limit, x);
  }
  return loops::compute(node->attributes.fn, operands);
}

loops::Value Emitter::convert(graph::Value node, const Index& index, const Mask& mask) {
  const graph::Value x = node.operand(0);
  if (quantizes(node) && computes(x)) {
    // Adding 1.5 * 2^23 leaves the integer in the low bits.
    const loops::Value shifted = visit(x.operand(0), index, mask) + 0x1.8p23;
    return builder_.convert(builder_.bits(shifted, DType::I32), node.dtype());
  }
  return builder_.convert(visit(x, index, mask), node.dtype());
}

loops::Value Emitter::pad(graph::Value node, const Index& index, const Mask& mask) {
  const graph::Value x = node.operand(0);
  Index inner = index;
  Mask inside;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == node.size(axis)) continue;
    inner[axis] = index[axis] - node->attributes.starts[axis];
    inside = builder_.where_inside(inner[axis], x.size(axis), inside);
  }
  const loops::Value value = visit_elsewhere(x, inner, both(mask, inside));
  return blend(inside, value, visit(node.operand(1), {}, {}));
}

loops::Value Emitter::gather(graph::Value node, const Index& index, const Mask& mask) {
  const graph::Value data = node.operand(0);
  const int64_t index_rank = node.operand(1).rank();
  const Index position = trimmed(index, 0, node.rank() - index_rank);
  Index chosen;
  for (const graph::Value indices : trimmed(node->operands, 1, 0)) {
    const Expr& size = data.size(std::ssize(chosen));
    const std::optional<Expr> known = coordinate(*group_, indices, position, size);
    chosen.push_back(known ? *known
                           : checked_index(node, visit(indices, position, mask), size, mask));
  }
  if (numel(data.shape()) == 0) return builder_.literal(node.dtype(), 0);
  return visit_elsewhere(data, joined(chosen, trimmed(index, index_rank, 0)), mask);
}

Expr Emitter::position_from(graph::Value node, graph::Value indices, const Index& index,
                            const Expr& size) {
  const std::optional<Expr> known = coordinate(*group_, indices, index, size);
  return known ? *known : checked_index(node, element(indices, index), size);
}

Expr Emitter::checked_index(graph::Value node, loops::Value wanted, const Expr& size,
                            const Mask& mask) {
  const loops::Value outside = (wanted < 0) | (builder_.index(size) <= wanted);
  check(outside, mask, out_of_range(node, size));
  return builder_.bind(select(outside, 0, wanted),
                       {0, std::max<int64_t>(size.range().high - 1, 0)});
}

void Emitter::check(loops::Value failed, const Mask& mask, Fault fault) {
  builder_.check(mask ? failed & *mask : failed, frame_->number_of(std::move(fault)));
}

}  // namespace afterglow::kernels
