// From float32 values to few bits.
#pragma once

#include <functional>

#include "quantize/conversions.h"

namespace afterglow::quantize {

/// A fixed way to quantize an activation to u8.
struct FixedRange {
  /// A position along the last axis has the scale `step` times its factor.
  std::vector<double> factors;
  double step;
  int64_t zero_point;
};

/// Without a scale, since the range's varies along the sum. With `absorbs`, nothing else
/// needs `x`, and the constant scales and shifts that lead up to it merge with the range's.
Levels quantize_activation(graph::Value x, const FixedRange& range, bool absorbs);
graph::Value scales_of(graph::Graph& graph, const FixedRange& range);
graph::Value vector_of(graph::Graph& graph, const std::vector<double>& numbers);

/// Each row of `x * factors` to u8 by its own range, in each call.
Levels quantize_rows(graph::Value x, graph::Value factors);

/// A product's weight to i8, symmetrically for each output channel, to be multiplied by floats.
Levels quantize_weight(graph::Value product);

/// Likewise, to be multiplied by u8. The steps are a little wider, to keep to `kExactPairLimit`:
/// for every target, so that all get the same integers. The weight first takes over `input_scales`,
/// one for each input channel, unless that is null.
Levels quantize_weight_in_pairs(graph::Value product, graph::Value input_scales = {});

/// Likewise for a depthwise convolution, which gains nothing from narrow weights. So they have as
/// many levels as keep its sums exact in float32.
Levels quantize_depthwise_weight(graph::Value product, graph::Value input_scales);

/// What rounding a convolution's `weight` takes from each output channel, if the input channels
/// have these means.
graph::Value bias_correction(graph::Value product, graph::Value input_scales, const Levels& weight,
                             graph::Value means);

/// With its scale times a positive `factor`.
Levels scaled(Levels weight, double factor);

/// A matmul as `lower` of one whose weights for each input have mean 0 and equal spread. Training
/// gives an input that is always huge weights that hardly differ, and without data that is the only
/// sign of one. GPT-2's last layer has such inputs, and without this is useless in 4 bits.
graph::Value with_even_weights(graph::Value product,
                               const std::function<graph::Value(graph::Value)>& lower);

/// A matmul of such weights in pairs, and of rows that are quantized in each call.
graph::Value with_int8_rows(graph::Value product);

/// An embedding from a table in i8, with a scale for each row.
graph::Value with_int8_table(graph::Value lookup);
/// An embedding from the very levels that a head gets which is tied to its table: those of
/// `with_even_weights`, for weights that are quantized `in_pairs` or not.
graph::Value with_table_of_head(graph::Value lookup, bool in_pairs);

/// The largest even size up to `group_size` that divides `depth`, or 0 if that would be far
/// smaller.
int64_t int4_group(int64_t depth, int64_t group_size);
/// A matmul with its weight in 4 bits. Needs there to be such a group.
graph::Value with_int4_weights(graph::Value product, int64_t group_size);

}  // namespace afterglow::quantize
