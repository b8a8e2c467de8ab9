// Which operands a product's kernel reads, in place of the converted ones that the graph names.
#pragma once

#include <functional>

#include "lower/packing.h"

namespace afterglow::lower {

/// Shaped like the product's own operands.
struct Factors {
  graph::Value left;
  graph::Value right;
  int64_t interleave = 1;
  /// What a convolution's padding holds, like a pixel and of rank 0. Null means 0.
  graph::Value fill;
};

/// `product`, made from `multiply` of the narrowest factors that the target takes.
graph::Value with_narrow_factors(graph::Value product, const Packer& packer,
                                 const std::function<graph::Value(const Factors&)>& multiply);

}  // namespace afterglow::lower
