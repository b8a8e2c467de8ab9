// The discrete Fourier transform in O(n log n), made of products with small matrices.
#pragma once

#include "frontend/aten/complex.h"

namespace afterglow::aten {

/// Along the last axis, whose length is at least 1 and may vary. It is not scaled, and the inverse
/// differs only in the sign of the exponent. The parts are float32 or float64.
Complex fourier_transform(const Complex& x, bool is_inverse);

}  // namespace afterglow::aten
