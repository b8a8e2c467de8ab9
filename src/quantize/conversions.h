// Low precision has no primitives of its own until weights are packed: a narrow operand is
// converted and then multiplied. These functions write that form, and see through it.
#pragma once

#include <optional>

#include "graph/builders.h"
#include "graph/products.h"

namespace afterglow::quantize {

/// The most terms for which a sum of products of 8-bit differences is sure to fit i32.
inline constexpr int64_t kMostIntegerTerms = int64_t{1} << 15;

/// A depthwise window gains nothing from dot products, and so many terms add up exactly in f32.
inline constexpr int64_t kMostTermsInFloat = 256;

/// With weights whose neighbours add up to at most this, two products with u8 fit i16 together.
inline constexpr int64_t kExactPairLimit = 128;

/// Stands for `(levels - zero) * scale`. The levels are 8-bit. The i32 zero and the f32 scale
/// broadcast, and either may be null.
struct Levels {
  graph::Value levels;
  graph::Value zero_point;
  graph::Value scale;
  /// For a product's weight, as in its attributes.
  int64_t pair_limit = 0;

  /// Less the zero, as `dtype`.
  graph::Value centred(DType dtype) const;
  graph::Value decoded() const;
  /// Whether the zero is known to fit the levels' dtype.
  bool has_level_as_zero() const;
  /// The same view of all three, if the zero and the scale can still broadcast.
  std::optional<Levels> viewed_as(graph::Value view) const;
};

/// Recognises what `centred` and `decoded` make, also under views. A zero of 0 comes back as null.
std::optional<Levels> as_levels(graph::Value x);

/// Whether the operands' zeros and scales are constant along the sum, which must fit i32.
bool can_multiply(graph::Value product, const Levels& x, const Levels& weight);
/// The f32 `product` of the values that these stand for, by an exact sum of integers.
graph::Value multiply(graph::Value product, const Levels& x, const Levels& weight);

}  // namespace afterglow::quantize
