#include "graph/op.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "graph/blocks.h"
#include "graph/row_scales.h"
#include "graph/updates.h"

namespace afterglow::graph {
namespace {

using Types = std::span<const TensorType>;

int64_t rank(const TensorType& type) { return std::ssize(type.shape); }

/// Symbolic sizes get the benefit of the doubt, because each call checks them.
void require_sizes(const Shape& shape) {
  for (const Expr& size : shape) require(!always_lt(size, 0), "size {} is negative", size);
}

void require_domain(Domain domain, Types operands) {
  for (const TensorType& operand : operands) {
    require(operand.dtype == operands[0].dtype, "the dtypes differ");
  }
  require(contains(domain, operands[0].dtype), "not defined for {}", long_name(operands[0].dtype));
}

void require_axes(const Ints& axes, const TensorType& operand) {
  for (const int64_t axis : axes) {
    require(0 <= axis && axis < rank(operand), "there is no axis {}", axis);
    require(std::ranges::count(axes, axis) == 1, "axis {} appears twice", axis);
  }
}

TensorType source(Types /*unused*/, const Attributes& a) {
  require_sizes(a.shape);
  return {a.dtype, a.shape};
}

TensorType iota(Types /*unused*/, const Attributes& a) {
  require(a.shape.size() == 1 && a.starts.size() == 1, "needs one size and one start");
  require_sizes(a.shape);
  return {DType::I64, a.shape};
}

TensorType map(Types in, const Attributes& a) {
  std::vector<DType> dtypes;
  Shape shape;
  for (const TensorType& operand : in) {
    require(shape.empty() || operand.shape.empty() || shape.size() == operand.shape.size(),
            "the ranks differ");
    dtypes.push_back(operand.dtype);
    shape = broadcast_shapes(shape, operand.shape);
  }
  return {result_type(a.fn, dtypes), shape};
}

TensorType convert(Types in, const Attributes& a) { return {a.dtype, in[0].shape}; }

TensorType reshape(Types in, const Attributes& a) {
  require_sizes(a.shape);
  require(numel(a.shape) == numel(in[0].shape), "shape {} has another number of elements", a.shape);
  return {in[0].dtype, a.shape};
}

TensorType transpose(Types in, const Attributes& a) {
  require(std::ssize(a.axes) == rank(in[0]), "{} is not a permutation of the axes", a.axes);
  require_axes(a.axes, in[0]);
  return {in[0].dtype, pick(in[0].shape, a.axes)};
}

TensorType broadcast(Types in, const Attributes& a) {
  require_sizes(a.shape);
  require(a.shape.size() == in[0].shape.size() && broadcast_shapes(in[0].shape, a.shape) == a.shape,
          "cannot be expanded to {}", a.shape);
  return {in[0].dtype, a.shape};
}

TensorType slice(Types in, const Attributes& a) {
  const size_t axes = in[0].shape.size();
  require(a.shape.size() == axes && a.starts.size() == axes && a.steps.size() == axes,
          "needs a size, a start and a step for each axis");
  require_sizes(a.shape);
  for (size_t axis = 0; axis < axes; ++axis) {
    require(!never_holds(slice_fits(a, axis, in[0].shape[axis])), "it is outside axis {}", axis);
  }
  return {in[0].dtype, a.shape};
}

TensorType pad(Types in, const Attributes& a) {
  require_domain(Domain::Any, in);
  require(in[1].shape.empty(), "the fill must have rank 0");
  const size_t axes = in[0].shape.size();
  require(a.shape.size() == axes && a.starts.size() == axes,
          "needs a size and a start for each axis");
  for (size_t axis = 0; axis < axes; ++axis) {
    require(!always_lt(a.starts[axis], 0) &&
                !always_lt(a.shape[axis], a.starts[axis] + in[0].shape[axis]),
            "the padding of axis {} is negative", axis);
  }
  return {in[0].dtype, a.shape};
}

TensorType concat(Types in, const Attributes& a) {
  require_domain(Domain::Any, in);
  require(a.axes.size() == 1, "needs one axis");
  const int64_t axis = a.axes[0];
  Expr length;
  for (const TensorType& part : in) {
    require_axes(a.axes, part);
    require(replaced(part.shape, axis, 0) == replaced(in[0].shape, axis, 0),
            "the sizes must match except in dimension {}", axis);
    length += part.shape[axis];
  }
  return {in[0].dtype, replaced(in[0].shape, axis, length)};
}

TensorType gather(Types in, const Attributes& /*unused*/) {
  const Types indices = in.subspan(1);
  require(std::ssize(indices) <= rank(in[0]), "there are more indices than axes");
  for (const TensorType& index : indices) {
    require(index.dtype == DType::I64 && index == indices[0],
            "the indices must be i64, of one shape");
  }
  return {in[0].dtype, joined(indices[0].shape, trimmed(in[0].shape, std::ssize(indices), 0))};
}

template <Domain kDomain>
TensorType update(Types in, const Attributes& given) {
  require_domain(kDomain, in.first(2));
  const Types indices = in.subspan(2);
  const Attributes a = with_defaults(given, in[0].shape, indices.size());
  require(a.axes.size() == indices.size(), "needs an axis for each index");
  require_axes(a.axes, in[0]);
  TensorType addressed = slice(in, a);
  addressed.shape = pick(addressed.shape, indexed_first(a));
  if (!indices.empty())
    addressed = gather(joined<TensorType>({addressed}, {indices.begin(), indices.end()}), a);
  require(in[1] == addressed, "the updates must be {}", addressed);
  return in[0];
}

TensorType sample_sum(Types in, const Attributes& /*unused*/) {
  require_domain(Domain::Floats, in.first(1));
  require(rank(in[0]) == 4 && rank(in[1]) == 2, "needs images and a table of bins");
  const Expr& bins = in[1].shape[0];
  require(in[1] == TensorType{DType::I64, {bins, 3}} && in[2] == TensorType{in[0].dtype, {bins, 6}},
          "the plan and lattice do not fit");
  return {in[0].dtype, {bins, in[0].shape[3]}};
}

template <Domain kDomain>
TensorType reduce(Types in, const Attributes& a) {
  require_domain(kDomain, in);
  require_axes(a.axes, in[0]);
  TensorType result = in[0];
  for (const int64_t axis : a.axes) result.shape[axis] = 1;
  if (a.columns == 0) return result;
  require(a.columns.value() > 0 && !a.axes.empty(), "runs need a length and an axis");
  result.shape[a.axes[0]] = ceil_div(in[0].shape[a.axes[0]], a.columns);
  return result;
}

template <Domain kDomain>
TensorType along_rows(Types in, const Attributes& a) {
  require_domain(kDomain, in);
  require(rank(in[0]) > 0 && a.axes.size() <= 1, "needs one axis");
  require_axes(a.axes, in[0]);
  require(in.size() == 1 || in[1].shape.empty(), "epsilon must have rank 0");
  return in[0];
}

TensorType row_scales(Types in, const Attributes& /*unused*/) {
  require(in[0].dtype == DType::F32 && rank(in[0]) > 0, "needs rows of float32");
  require(in.back() == in[0], "the operands' types differ");
  return {DType::F32, joined(trimmed(in[0].shape, 0, 1), {int64_t{kRowScaleCount}})};
}

TensorType argsort(Types in, const Attributes& a) {
  require(a.axes.empty() && a.shape.size() <= 1, "works along the last axis");
  const Shape shape = along_rows<Domain::Ordered>(in, a).shape;
  require_sizes(a.shape);
  return {DType::I64, joined(trimmed(shape, 0, std::ssize(a.shape)), a.shape)};
}

TensorType windowed(const TensorType& x, const Attributes& a, const Expr& channels) {
  const size_t axes = a.window.size();
  require(axes > 0 && x.shape.size() == axes + 2, "the input does not fit window {}", a.window);
  require(a.shape.size() == axes && a.starts.size() == axes && a.steps.size() == axes &&
              a.dilations.size() == axes,
          "needs a size, a start, a step and a dilation for each axis of the window");
  for (size_t axis = 0; axis < axes; ++axis) {
    require(a.window[axis] > 0 && a.steps[axis] > 0 && a.dilations[axis] > 0,
            "the window, steps and dilations must be positive");
    require(!always_lt(a.starts[axis], 0), "the padding is negative");
  }
  require_sizes(a.shape);
  return {x.dtype, joined(joined({x.shape[0]}, a.shape), {channels})};
}

Expr channels_of(const TensorType& x) {
  require(rank(x) > 0, "the input has no channels");
  return x.shape.back();
}

TensorType pool(Types in, const Attributes& a) {
  require_domain(Domain::Numbers, in);
  return windowed(in[0], a, channels_of(in[0]));
}

TensorType conv(Types in, const Attributes& a) {
  require_domain(Domain::Numbers, in);
  const Shape& w = in[1].shape;
  require(w.size() > 2 && trimmed(w, 2, 0) == to_shape(a.window), "the weight is not the window's");
  const int64_t channels = channels_of(in[0]).value();
  const int64_t group_channels = w[1].value();
  require(channels > 0 && group_channels > 0 && channels % group_channels == 0 &&
              w[0].value() % (channels / group_channels) == 0,
          "the channels do not divide into groups");
  return windowed(in[0], a, w[0]);
}

TensorType depthwise_conv(Types in, const Attributes& a) {
  require(in[1].shape == joined(to_shape(a.window), {channels_of(in[0])}),
          "the weight does not fit the window and channels");
  return pool(in, a);
}

/// The dtype in which a packed product sums.
DType sum_type(Types in, const Attributes& a) {
  const auto [left, right] = std::pair(in[0].dtype, in[1].dtype);
  if (a.interleave != 1) {
    if (left == DType::BF16 && right == left && a.interleave == 2) return DType::F32;
    require(is_byte(left) && right == DType::I8 && (a.interleave == 2 || a.interleave == 4),
            "no dot instruction takes these operands");
    return DType::I32;
  }
  const bool is_narrow = is_half(right) || right == DType::I8;
  if (compute_type(left) == DType::F32 && (is_narrow || right == DType::F32)) return DType::F32;
  require_domain(Domain::Numbers, in.first(2));
  return left;
}

void require_panels(const Expr& panels, const Expr& row, const Attributes& a) {
  const Expr width = row / a.interleave;
  require(width.value() > 0 && width * a.interleave == row && !always_lt(a.columns, 0) &&
              panels == ceil_div(a.columns, width),
          "the panels do not hold {} columns", a.columns);
}

TensorType packed_conv(Types in, const Attributes& a) {
  const DType dtype = sum_type(in, a);
  const Shape& w = in[1].shape;
  require(w.size() > 4 && trimmed(w, 2, 2) == to_shape(a.window), "the weight is not the window's");
  require(w[0] * w[w.size() - 2] * a.interleave == channels_of(in[0]),
          "the weight does not fit the channels");
  require(in.size() == 2 || in[2] == TensorType{in[0].dtype, {}}, "the fill must be like a pixel");
  require_panels(w[1], w.back(), a);
  return windowed({dtype, in[0].shape}, a, w[0] * a.columns);
}

TensorType winograd_conv(Types in, const Attributes& a) {
  require_domain(Domain::Floats, in);
  const Shape& u = in[1].shape;
  require(a.window == Ints{3, 3} && a.steps == Ints{1, 1} && a.dilations == Ints{1, 1},
          "needs a plain 3x3 window");
  const auto is_known = [](const Expr& points) { return points == 4 || points == 6; };
  require(u.size() == 5 && is_known(u[1]) && is_known(u[2]) && u[3] == channels_of(in[0]),
          "the weight is not a transform for these channels");
  require(a.interleave == 1, "the weight cannot be interleaved");
  require_panels(u[0], u.back(), a);
  return windowed(in[0], a, a.columns);
}

TensorType product(const TensorType& a, const Shape& b) {
  require(rank(a) >= 2 && a.shape.size() == b.size(), "needs matrices of one rank");
  require(a.shape.back() == b[b.size() - 2], "the inner sizes differ");
  const Shape batch = broadcast_shapes(trimmed(a.shape, 0, 2), trimmed(b, 0, 2));
  return {a.dtype, joined(batch, {a.shape[a.shape.size() - 2], b.back()})};
}

TensorType matmul(Types in, const Attributes& /*unused*/) {
  require_domain(Domain::Numbers, in);
  return product(in[0], in[1].shape);
}

TensorType packed_matmul(Types in, const Attributes& a) {
  const DType dtype = sum_type(in, a);
  const Shape& b = in[1].shape;
  require(b.size() >= 3, "needs panels");
  require_panels(b[b.size() - 3], b.back(), a);
  return product({dtype, in[0].shape},
                 joined(trimmed(b, 0, 3), {b[b.size() - 2] * a.interleave, a.columns}));
}

TensorType int4_matmul(Types in, const Attributes& /*unused*/) {
  require(
      in[0].dtype == DType::F32 && in[1].dtype == DType::U8 && rank(in[1]) == 2 && rank(in[2]) == 3,
      "needs floats, levels and scales");
  const int64_t groups = in[2].shape[0].value();
  require((in[2].dtype == DType::BF16 || in[2].dtype == DType::F32) &&
              in[2].shape == Shape{groups, 2, in[1].shape[1].value()} && groups > 0 &&
              in[1].shape[0].value() % groups == 0,
          "the scales do not fit the levels");
  return product(in[0], {in[1].shape[0] * 2, in[1].shape[1]});
}

TensorType packed_int4_matmul(Types in, const Attributes& a) {
  const auto [levels, scales] = std::tie(in[1].shape, in[2].shape);
  require(levels.size() == 3 && scales.size() == 4 && levels[0] == scales[0] &&
              levels[2] == scales[3] && a.interleave == 1,
          "needs panels");
  require_panels(levels[0], levels[2], a);
  return int4_matmul(std::array{in[0], TensorType{in[1].dtype, {levels[1], a.columns}},
                                TensorType{in[2].dtype, {scales[1], scales[2], a.columns}}},
                     a);
}

TensorType quantize_blocks(Types in, const Attributes& /*unused*/) {
  require(in[0].dtype == DType::F32 && rank(in[0]) > 0 && in[0].shape.back().value() % kBlock == 0,
          "needs rows of float32 in whole blocks");
  return {DType::I32,
          joined(trimmed(in[0].shape, 0, 1), {in[0].shape.back() / kBlock, kBlockWords})};
}

TensorType block_matmul(Types in, const Attributes& a) {
  const auto [rows, levels] = std::tie(in[0].shape, in[1].shape);
  require(in[0].dtype == DType::I32 && rows.size() >= 3 && rows.back() == kBlockWords,
          "needs quantized rows");
  const Shape batch = trimmed(rows, 0, 3);
  const int64_t blocks = rows[rows.size() - 2].value();
  require(a.columns.value() > 0 && blocks > 0, "needs columns and blocks");
  const Shape panels = joined(batch, {round_up(a.columns, kPaddedColumns) / kPanel});
  const auto has_bits = [&](int64_t bits) {
    return levels == joined(panels, {blocks * bits, kPanel * 4});
  };
  require(in[1].dtype == DType::U8 && (has_bits(4) || has_bits(8)) &&
              in[2] == TensorType{DType::BF16, joined(panels, {blocks, kPanel})},
          "the levels and scales do not fit");
  return {DType::F32, joined(trimmed(rows, 0, 2), {a.columns})};
}

TensorType attention(Types in, const Attributes& /*unused*/) {
  require(in.size() <= 6 || in.size() == 9, "wrong number of operands");
  const Types floats = in.first(std::min<size_t>(in.size(), 7));
  const bool is_narrow = in[0].dtype == DType::BF16 && in[3].dtype == DType::F32;
  require_domain(Domain::Floats, is_narrow ? floats.subspan(3) : floats);
  const auto [q, k, v] = std::tie(in[0].shape, in[1].shape, in[2].shape);
  require(q.size() >= 2 && k.size() == q.size() && v.size() == q.size(), "the ranks differ");
  require(!is_narrow || (in[1].dtype == DType::BF16 && in[2].dtype == DType::BF16),
          "the dtypes differ");
  require(!is_narrow || q.back() % 2 == 0, "features of bf16 must come in pairs");
  require(trimmed(q, 0, 2) == trimmed(k, 0, 2) && q.back() == k.back() &&
              trimmed(k, 0, 1) == trimmed(v, 0, 1),
          "the queries, keys and values do not fit each other");
  require(in[3].shape.empty() && in[4].shape.empty(),
          "the scale and the masked weight must have rank 0");
  const auto fits = [](const TensorType& x, const Shape& whole) {
    return x.shape.empty() ||
           (x.shape.size() == whole.size() && broadcast_shapes(whole, x.shape) == whole);
  };
  require(in.size() < 6 || fits(in[5], joined(trimmed(k, 0, 1), {q[q.size() - 2]})),
          "the bias does not fit the scores");
  require(in.size() < 7 || in[6].shape.empty(), "the cap must have rank 0");
  for (const TensorType& limit : in.subspan(floats.size()))
    require(limit.dtype == DType::I64 && fits(limit, trimmed(q, 0, 1)),
            "a limit does not fit the queries");
  return {in[3].dtype, joined(trimmed(q, 0, 1), {v.back()})};
}

TensorType partial_attention(Types in, const Attributes& a) {
  const auto [dtype, whole] = attention(in, a);
  require(a.columns.value() > 0 && in[0].dtype == dtype,
          "needs runs of keys, and no narrow operands");
  const Expr runs = ceil_div(in[1].shape[whole.size() - 2], a.columns);
  return {dtype, joined(trimmed(whole, 0, 2), {runs, whole[whole.size() - 2], whole.back() + 2})};
}

/// Of the nodes that have no value.
TensorType token(Types /*unused*/ = {}, const Attributes& /*unused*/ = {}) {
  return {DType::Bool, {}};
}

TensorType same_as_first(Types in, const Attributes& /*unused*/) { return in[0]; }

TensorType loop(Types /*unused*/, const Attributes& a) {
  const Atom* counter = a.symbol.as_symbol();
  require(counter != nullptr && counter->range.low == 0, "needs a symbol that counts from 0");
  require(always_le(a.count - 1, counter->range.high) || counter->range.high >= Range::kInfinity,
          "its symbol cannot count to {}", a.count);
  require(!counter->extent || always_le(a.count, *counter->extent), "its symbol has another limit");
  return token();
}

TensorType end_loop(Types in, const Attributes& /*unused*/) {
  require(in.size() % 2 == 1, "needs a next value for each carried one");
  for (size_t i = 1; i < in.size(); i += 2)
    require(in[i] == in[i + 1], "a carried value of {} cannot become {}", in[i], in[i + 1]);
  return token();
}

TensorType bind(Types in, const Attributes& a) {
  require(in[0] == TensorType{DType::I64, {}} && a.symbol.as_symbol() != nullptr,
          "needs an i64 of rank 0 and a symbol");
  return token();
}

struct Row {
  Op op;
  std::string_view name;
  Category category;
  size_t fewest_operands;
  size_t most_operands;
  TensorType (*infer)(Types, const Attributes&);
};

constexpr size_t kMany = SIZE_MAX;
using enum Category;

// In the order of the enumeration.
constexpr auto kTable = std::to_array<Row>({
    {Op::Input, "input", Source, 0, 0, source},
    {Op::Constant, "constant", Source, 0, 0, source},
    {Op::Deferred, "deferred", Source, 0, 0, source},
    {Op::Iota, "iota", Computed, 0, 0, iota},
    {Op::Map, "map", Computed, 1, 3, map},
    {Op::Convert, "convert", Computed, 1, 1, convert},
    {Op::Reshape, "reshape", View, 1, 1, reshape},
    {Op::Transpose, "transpose", View, 1, 1, transpose},
    {Op::Broadcast, "broadcast", View, 1, 1, broadcast},
    {Op::Slice, "slice", View, 1, 1, slice},
    {Op::Pad, "pad", Computed, 2, 2, pad},
    {Op::Concat, "concat", Anchor, 1, kMany, concat},
    {Op::Gather, "gather", Computed, 2, kMany, gather},
    {Op::Update, "update", Computed, 2, 2, update<Domain::Any>},
    {Op::Scatter, "scatter", Anchor, 3, kMany, update<Domain::Any>},
    {Op::ScatterAdd, "scatter_add", Anchor, 3, kMany, update<Domain::Numbers>},
    {Op::ScatterMul, "scatter_mul", Anchor, 3, kMany, update<Domain::Numbers>},
    {Op::ScatterMax, "scatter_max", Anchor, 3, kMany, update<Domain::Numbers>},
    {Op::ScatterMin, "scatter_min", Anchor, 3, kMany, update<Domain::Numbers>},
    {Op::SampleSum, "sample_sum", Anchor, 3, 3, sample_sum},
    {Op::ReduceSum, "reduce_sum", Anchor, 1, 1, reduce<Domain::Numbers>},
    {Op::ReduceProd, "reduce_prod", Anchor, 1, 1, reduce<Domain::Numbers>},
    {Op::ReduceMax, "reduce_max", Anchor, 1, 1, reduce<Domain::Ordered>},
    {Op::ReduceMin, "reduce_min", Anchor, 1, 1, reduce<Domain::Ordered>},
    {Op::Softmax, "softmax", Anchor, 1, 1, along_rows<Domain::Floats>},
    {Op::CumulativeSum, "cumulative_sum", Anchor, 1, 1, along_rows<Domain::Numbers>},
    {Op::CumulativeProd, "cumulative_prod", Anchor, 1, 1, along_rows<Domain::Numbers>},
    {Op::CumulativeMax, "cumulative_max", Anchor, 1, 1, along_rows<Domain::Numbers>},
    {Op::ArgSort, "argsort", Anchor, 1, 1, argsort},
    {Op::Normalize, "normalize", Anchor, 2, 2, along_rows<Domain::Floats>},
    {Op::RowScales, "row_scales", Anchor, 1, 2, row_scales},
    {Op::MaxPool, "max_pool", Anchor, 1, 1, pool},
    {Op::SumPool, "sum_pool", Anchor, 1, 1, pool},
    {Op::Conv, "conv", Anchor, 2, 2, conv},
    {Op::DepthwiseConv, "depthwise_conv", Anchor, 2, 2, depthwise_conv},
    {Op::PackedConv, "packed_conv", Anchor, 2, 3, packed_conv},
    {Op::WinogradConv, "winograd_conv", Anchor, 2, 2, winograd_conv},
    {Op::MatMul, "matmul", Anchor, 2, 2, matmul},
    {Op::PackedMatMul, "packed_matmul", Anchor, 2, 2, packed_matmul},
    {Op::Int4MatMul, "int4_matmul", Anchor, 3, 3, int4_matmul},
    {Op::PackedInt4MatMul, "packed_int4_matmul", Anchor, 3, 3, packed_int4_matmul},
    {Op::QuantizeBlocks, "quantize_blocks", Anchor, 1, 1, quantize_blocks},
    {Op::BlockMatMul, "block_matmul", Anchor, 3, 3, block_matmul},
    {Op::Attention, "attention", Anchor, 5, 9, attention},
    {Op::PartialAttention, "partial_attention", Anchor, 5, 9, partial_attention},
    {Op::Loop, "loop", Control, 0, 1, loop},
    {Op::Carried, "carried", Control, 2, 2, same_as_first},
    {Op::Capture, "capture", Control, 2, 2, same_as_first},
    {Op::EndLoop, "end_loop", Control, 1, kMany, end_loop},
    {Op::Result, "result", Control, 2, 2, same_as_first},
    {Op::Bind, "bind", Control, 1, 2, bind},
    {Op::Publish, "publish", Control, 1, 1, token},
    {Op::Reread, "reread", Control, 1, 1, same_as_first},
});

const Row& row(Op op) { return kTable.at(static_cast<size_t>(op)); }

}  // namespace

std::string_view to_string(Op op) { return row(op).name; }

Category category(Op op) { return row(op).category; }

bool is_packed(Op op) {
  return op == Op::DepthwiseConv || op == Op::PackedConv || op == Op::WinogradConv ||
         op == Op::PackedMatMul || op == Op::PackedInt4MatMul || op == Op::PartialAttention;
}

bool has_effect(Op op) { return op == Op::EndLoop || op == Op::Bind || op == Op::Publish; }

std::optional<Op> parse_op(std::string_view name) {
  const auto* found = std::ranges::find(kTable, name, &Row::name);
  return found == kTable.end() ? std::nullopt : std::optional(found->op);
}

TensorType infer_type(Op op, Types operands, const Attributes& attributes) {
  const Row& entry = row(op);
  try {
    require(entry.fewest_operands <= operands.size() && operands.size() <= entry.most_operands,
            "wrong number of operands");
    return entry.infer(operands, attributes);
  } catch (const UnsupportedError&) {
    throw;
  } catch (const Error& error) {
    fail("{}({}): {}", op == Op::Map ? to_string(attributes.fn) : entry.name,
         fmt::join(operands, ", "), error.what());
  }
}

Condition slice_fits(const Attributes& a, size_t axis, const Expr& size) {
  const Expr& length = a.shape[axis];
  Expr lowest = a.starts[axis];
  Expr highest = lowest + (length - 1) * a.steps[axis];
  if (a.steps[axis] < 0) std::swap(lowest, highest);
  if (always_le(0, lowest) && always_lt(highest, size)) return {};
  return (at_least(lowest, 0) & at_least(size - 1, highest)) | at_most(length, 0);
}

Fn combiner(Op op) {
  switch (op) {
    case Op::ReduceSum:
    case Op::CumulativeSum:
    case Op::ScatterAdd:
    case Op::SumPool: return Fn::Add;
    case Op::ReduceProd:
    case Op::CumulativeProd:
    case Op::ScatterMul: return Fn::Mul;
    case Op::ReduceMax:
    case Op::CumulativeMax:
    case Op::ScatterMax:
    case Op::MaxPool: return Fn::Max;
    case Op::ReduceMin:
    case Op::ScatterMin: return Fn::Min;
    default: unreachable("the primitive folds");
  }
}

Expr window_reach(const Attributes& a, size_t axis) {
  return (a.shape[axis] - 1) * a.steps[axis] + (a.window[axis] - 1) * a.dilations[axis] -
         a.starts[axis];
}

}  // namespace afterglow::graph
