// Passes from graph to graph. Each keeps the inputs, and the types and values of the outputs.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace afterglow::passes {

/// Erases whatever no output needs.
void eliminate_dead_code(graph::Graph& graph);

/// Merges nodes that compute the same value from the same operands, and equal small constants.
void eliminate_common_subexpressions(graph::Graph& graph);

/// Evaluates small nodes whose operands are small constants. Broadcasts stay, as they cost no
/// memory, and so does a node that fails: its error belongs to the call.
void fold_constants(graph::Graph& graph);

/// Merges chains of views, and removes work that cannot change a bit of the result. Afterwards no
/// primitive reads or makes a tensor that is known to be empty.
void simplify(graph::Graph& graph);

/// Finds attention that a model spells out, so that its scores are never stored. Needs a simplified
/// graph, before layouts are propagated.
void match_attention(graph::Graph& graph);

/// Moves transposes toward the outputs, so that those around neighbouring convolutions cancel and
/// everything between them works channels-last.
void propagate_layouts(graph::Graph& graph);

/// Moves a constant per-channel scale and shift, which is what an inference batch norm is, into the
/// weight and bias of the convolution or matmul before it. Needs layouts propagated.
void fold_batch_norms(graph::Graph& graph);

/// Turns a float product of dequantized operands, as PT2E writes it, into a product of integers, or
/// of floats and i8 weights.
void match_quantized_products(graph::Graph& graph);

/// Rounds float32 inputs, weights and each operator's results to float16. `saturate` clips them to
/// its range first, and `spare_biases` leaves linear layers' biases alone. Unlike the other passes,
/// this changes values. Needs the graph as imported.
void round_to_half(graph::Graph& graph, bool saturate, bool spare_biases);

/// Whether the first half of the outputs provably has the values of the second, but for the signs
/// of zeros. False means "could not tell".
bool has_equal_halves(graph::Graph graph);

/// Makes a tree of a concatenation with more parts than one kernel can compute. Otherwise each part
/// would get a kernel of its own, and be copied all the same.
void split_wide_concatenations(graph::Graph& graph);

/// What packing leaves to the target.
struct Packer {
  /// How many of a product's columns one panel holds.
  std::function<int64_t(DType dtype, const Expr& columns)> panel_width;
  /// For a plain 3x3 convolution, Winograd's points along each axis, or none for the direct method,
  /// which would read such `weights`.
  std::function<Ints(graph::Value convolution, DType weights, int64_t interleave)> winograd_points;
  /// The left operand of the dot product for 8-bit integers: u8, i8, or i16 for either of them.
  DType byte_dot = DType::I16;
  /// Whether it also takes u8 if the weights keep to `kExactPairLimit`.
  bool has_paired_byte_dot = false;
  bool has_bfloat16_dot = false;
  bool converts_float16 = true;
};

/// Replaces every product by the form that kernels read, which takes narrow operands as they are
/// stored. The packing is made of ordinary nodes: folding does it once for a weight, and a copy
/// kernel does it for anything else. Products of constants may be for another CPU: the compiler's.
void pack_weights(graph::Graph& graph, const Packer& for_calls, const Packer& for_constants);

}  // namespace afterglow::passes
