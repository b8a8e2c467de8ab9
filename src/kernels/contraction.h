// The one generator behind matmul and convolution. They differ only in how they address the left
// operand, and in where a result belongs.
#pragma once

#include <functional>

#include "kernels/emitter.h"

namespace afterglow::kernels {

/// result[batch, row, column] = sum over tap and k of left(batch, row, tap)(k) * weight. The
/// weights are the anchor's second operand: [batch..., panel, tap, k, column of the panel]. For
/// 4-bit weights a tap is one of their groups. Quantized blocks have a layout of their own, and no
/// `left`.
struct Contraction {
  struct Sizes {
    Shape batch;
    Expr rows;
    Expr columns;
    int64_t taps;
    Expr depth;
  };
  /// For a narrow left operand, `k` has lanes.
  using RowReader = std::function<loops::Value(const Expr& k)>;

  Sizes sizes;
  /// Whether the batch's members lie side by side in each row, as the groups of a convolution do.
  bool is_interleaved = false;
  /// If not 0, `left` is quick only if this many steps of `k` are unrolled.
  int64_t unroll = 0;
  std::function<RowReader(const Index& batch, const Expr& row, const Expr& tap)> left;
  std::function<Index(const Index& batch, const Expr& row, const Expr& column)> result_index;
};

Plan plan_contraction(graph::Value product, const Contraction::Sizes& sizes, const Target& target);
Tilings tile_contraction(Emitter& e, Contraction contraction, std::string kind);

}  // namespace afterglow::kernels
