// Passes from graph to graph. Each keeps the inputs, and the types and values of the outputs.
#pragma once

#include "graph/graph.h"

namespace afterglow::passes {

/// Erases whatever no output needs.
void eliminate_dead_code(graph::Graph& graph);

/// Merges nodes that compute the same value from the same operands, and equal small constants.
void eliminate_common_subexpressions(graph::Graph& graph);

/// Evaluates small nodes whose operands are small constants. Broadcasts stay, as they cost no
/// memory, and so does a node that fails: its error belongs to the call.
void fold_constants(graph::Graph& graph);

/// Merges chains of views and of updates, and removes work that cannot change a bit of the result.
/// Afterwards no primitive reads or makes a tensor that is known to be empty.
void simplify(graph::Graph& graph);

/// Where a loop multiplies each row of a tensor by a weight, as a recurrent layer that is spelled
/// out does its input, all are multiplied ahead of it. The weight is then read once.
void hoist_products(graph::Graph& graph);

/// Finds attention that a model spells out, so that its scores are never stored. Needs a simplified
/// graph, before layouts are propagated.
void match_attention(graph::Graph& graph);

/// Tells attention which keys each query can see at all, so that it skips the others.
void find_attention_ranges(graph::Graph& graph);

/// Makes one product of the heads or sequences that attend to the same keys and values. Needs the
/// ranges found.
void group_attention_heads(graph::Graph& graph);

/// Moves transposes toward the outputs, so that those around neighbouring convolutions cancel and
/// everything between them works channels-last.
void propagate_layouts(graph::Graph& graph);

/// Lets a convolution or a pool do the padding that comes before it. Needs layouts propagated.
void fold_padding(graph::Graph& graph);

/// Moves a constant per-channel scale and shift, which is what an inference batch norm is, into the
/// weight and bias of the convolution or matmul before it. Needs layouts propagated.
void fold_batch_norms(graph::Graph& graph);

/// Removes Publish and Reread, so that the graph holds only for inputs that do not overlap.
void assume_no_overlap(graph::Graph& graph);

/// Whether the first half of the outputs provably has the values of the second, but for the signs
/// of zeros. False means "could not tell".
bool has_equal_halves(graph::Graph graph);

}  // namespace afterglow::passes
