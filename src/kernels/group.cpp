#include "kernels/group.h"

namespace afterglow::kernels {

using graph::Value;

bool has_padding(Value convolution) {
  const graph::Attributes& a = convolution->attributes;
  for (size_t axis = 0; axis < a.window.size(); ++axis) {
    const Expr& size = convolution.operand(0).shape()[axis + 1];
    if (a.starts[axis] != 0 || !always_lt(window_reach(a, axis), size)) return true;
  }
  return false;
}

bool has_narrow_rows(Value product) { return product.operand(0).dtype() != product.dtype(); }

bool reads_whole_pixels(Value convolution) {
  return has_padding(convolution) || has_narrow_rows(convolution);
}

}  // namespace afterglow::kernels
