// The primitives of the graph. Their names and type rules are the table in op.cpp.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/condition.h"
#include "base/function.h"
#include "base/shape.h"

namespace afterglow::graph {

enum class Op : uint8_t {
  Input,
  Constant,
  /// A constant that is fetched only when it is needed, so that not all are in memory at once.
  Deferred,
  /// `starts[0]`, `starts[0] + 1`, ... as i64, in a vector of `shape`.
  Iota,

  /// Applies `fn`. An operand has rank 0 or the result's rank, and broadcasts where it has size 1.
  Map,
  Convert,

  Reshape,
  /// Result axis i is operand axis `axes[i]`.
  Transpose,
  /// Repeats axes of size 1 up to `shape`, which has the operand's rank.
  Broadcast,
  /// result[i] = operand[starts + i * steps]. Steps may be negative. A call whose sizes would take
  /// it outside the operand is refused.
  Slice,

  /// (x, fill): x begins at `starts` in a tensor of `shape`, and the scalar `fill` surrounds it.
  Pad,
  Concat,
  /// (data, i0, ..., ik): result[p, r] = data[i0[p], ..., ik[p], r]. The indices are i64 and have
  /// one shape. An index out of range is an error.
  Gather,

  /// (data, part): data, but with `part` in place of the slice that the attributes describe.
  Update,
  /// (data, updates, i0, ..., ik): data, but with updates[p, r] at i0[p], ..., ik[p] along `axes`
  /// and at r along the others. Those positions count within a slice, as for Update. By default it
  /// is all of the data, and the axes are the first. The last of several updates to one place wins,
  /// or for the other four all are folded into it.
  Scatter,
  ScatterAdd,
  ScatterMul,
  ScatterMax,
  ScatterMin,
  /// (x[image, y, x, channel], plan[bin, 3], lattice[bin, 6]) gives [bin, channel]: a sum of
  /// bilinear samples. The i64 plan is an image and two counts. The lattice is three (y, x) pairs:
  /// the first sample, and the step for each count. Samples over a pixel outside add nothing.
  SampleSum,

  /// Over `axes`, which stay with size 1. With `columns`, each run of so many along the first of
  /// them has a result of its own.
  ReduceSum,
  ReduceProd,
  ReduceMax,
  ReduceMin,
  /// Along the last axis, or the one in `axes`.
  Softmax,
  CumulativeSum,
  CumulativeProd,
  CumulativeMax,
  /// The i64 positions that sort the last axis: stable, and ascending with NaN last unless it is
  /// `descending`. With a size in `shape`, only so many of the first.
  ArgSort,
  /// (x, epsilon): (x - mean) / sqrt(variance + epsilon), along an axis as for Softmax.
  Normalize,
  /// (x, terms of its shape if there are any): four numbers in place of the last axis. See
  /// row_scales.h.
  RowScales,

  // Window operations take x[batch, spatial..., channel]. Output position o reads the inputs at
  // `o * steps + tap * dilations - starts`, skipping those outside x. `shape` is the output's
  // spatial size, which implies the padding at the far end.
  MaxPool,
  SumPool,
  /// (x, w[output channel, channel of the group, window...])
  Conv,
  /// (x, w[window..., channel])
  DepthwiseConv,
  /// (x, w[group, panel, window..., channel of the group, column of the panel], fill), with
  /// `columns` output channels in each group. The last panel is padded. Taps outside x read the
  /// scalar `fill`, if there is one. The operands may be narrow, as for PackedMatMul.
  PackedConv,
  /// (x, u[panel, point down, point across, channel, column of the panel]): a 3x3 convolution with
  /// steps of 1, whose filters have been transformed as in winograd.h.
  WinogradConv,

  /// (a[batch..., m, k], b[batch..., k, n]). Batch axes of size 1 broadcast.
  MatMul,
  /// (a, b[batch..., panel, k, column of the panel]), with n = `columns`. 8-bit integers are summed
  /// in i32, and floats times 16-bit floats or i8 in f32. For a dot instruction, each column of b
  /// holds `interleave` steps of k side by side.
  PackedMatMul,
  /// (a[m, k], levels[k / 2, n], scales[group of k, 2, n]): a product with 4-bit weights. A byte
  /// holds two steps of k, the first in its low half. Each group has a scale, and then the value
  /// of level 0, in bf16 or f32.
  Int4MatMul,
  /// (a, levels[panel, k / 2, column of the panel], scales[panel, group, 2, column of the panel])
  PackedInt4MatMul,
  /// (x[batch..., k]) gives i32[batch..., block of k, word]: x in 8 bits, as in blocks.h.
  QuantizeBlocks,
  /// (blocks[batch..., m, block, word], levels[batch..., panel, step, byte], scales[batch...,
  /// panel, block, column of the panel]), with n = `columns`. See blocks.h.
  BlockMatMul,
  /// (q[batch..., l, d], k[batch..., s, d], v[batch..., s, e], scale, masked, ...): softmax(scale *
  /// q k') v. attention.h has the further operands. q, k and v may be bf16, and the result f32.
  Attention,
  /// Attention to each run of `columns` keys, as [batch..., run, l, e + 2]: the values weighted by
  /// exp(score - largest), the sum of those weights, and the largest score.
  PartialAttention,

  // A loop's body lies in the same graph: it is the nodes that depend on the Loop. See scopes.h.
  /// (enclosing loop, if there is one): the body runs `count` times, and `symbol` counts from 0. A
  /// branch is a loop that runs once or not at all.
  Loop,
  /// (first value, loop): a value that each iteration hands to the next.
  Carried,
  /// (x, loop): x. What is computed from this stays in the loop, and fails only if that runs.
  Capture,
  /// (loop, carried, its next value, ...). The loop ends early if `again` is not positive.
  EndLoop,
  /// (carried, end of its loop): the last value.
  Result,
  /// (i64 of rank 0, enclosing loop if there is one): from here on, `symbol` has this value.
  Bind,

  // These matter only in a call whose inputs overlap. Their input is number `axes[0]`.
  /// (x): the input's memory holds x from here on.
  Publish,
  /// (x): what the input's memory holds now, which is x unless it overlaps one that was published.
  Reread,
};

/// What a primitive needs besides its operands. Each uses a few fields, and leaves the rest.
struct Attributes {
  Fn fn = Fn::Add;
  DType dtype = DType::F32;
  Shape shape;
  Ints axes;
  Index starts;
  Ints steps;
  Ints dilations;
  Ints window;
  Expr columns = 0;
  int64_t interleave = 1;
  /// If not 0, a product of integers promises that the sum of its weights for inputs 2i and 2i + 1
  /// is never larger than this in size.
  int64_t pair_limit = 0;
  /// 1 for a product that is part of an algorithm, and no layer whose precision may be lowered.
  int64_t exact = 0;
  /// 1 for a gather that is an embedding layer, and so may have its precision lowered.
  int64_t embeds = 0;
  /// 1 if blocks go through the Walsh-Hadamard transform before they are quantized.
  int64_t rotates = 0;
  int64_t descending = 0;
  Expr symbol = 0;
  Expr count = 0;
  Expr again = 1;

  bool operator==(const Attributes&) const = default;
};

/// Calls `visit(name, pointer to member)` for each attribute that the text form spells out.
template <typename Visitor>
void for_each_attribute(const Visitor& visit) {
  visit("dtype", &Attributes::dtype);
  visit("shape", &Attributes::shape);
  visit("axes", &Attributes::axes);
  visit("starts", &Attributes::starts);
  visit("steps", &Attributes::steps);
  visit("dilations", &Attributes::dilations);
  visit("window", &Attributes::window);
  visit("columns", &Attributes::columns);
  visit("interleave", &Attributes::interleave);
  visit("pair_limit", &Attributes::pair_limit);
  visit("exact", &Attributes::exact);
  visit("embeds", &Attributes::embeds);
  visit("rotates", &Attributes::rotates);
  visit("descending", &Attributes::descending);
  visit("symbol", &Attributes::symbol);
  visit("count", &Attributes::count);
  visit("again", &Attributes::again);
}

/// How a primitive relates its elements to its operands', which decides how it fuses.
enum class Category : uint8_t {
  Source,    // already in memory
  View,      // each element is one element of the operand
  Computed,  // each element can be computed alone, wherever it is needed
  Anchor,    // needs a loop nest of its own
  Control,   // computes nothing: it says what runs when, or passes a value on
};

std::string_view to_string(Op op);
std::optional<Op> parse_op(std::string_view name);
Category category(Op op);

/// Whether it has a form that was chosen for one target, which no file holds.
bool is_packed(Op op);

/// Whether it counts even if nothing uses it.
bool has_effect(Op op);

/// The type of the result. Throws Error if the operands or attributes do not fit `op`.
TensorType infer_type(Op op, std::span<const TensorType> operands, const Attributes& attributes);

/// The condition under which a slice stays inside an axis of this size.
Condition slice_fits(const Attributes& a, size_t axis, const Expr& size);

/// The function that a reduction, a scan, a pool or an accumulating scatter folds with.
Fn combiner(Op op);

/// The last position along a spatial axis that the window of `a` reads, padding included.
Expr window_reach(const Attributes& a, size_t axis);

}  // namespace afterglow::graph
