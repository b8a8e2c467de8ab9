// Winograd's minimal filtering, F(m, 3): m outputs of a 3-tap filter from m + 2 multiplications.
//
// The filter and the data are taken as polynomials and evaluated at m + 2 points, in this order: 0,
// then p and -p for each p of `winograd_pairs`, then infinity. Nesting two such transforms, one for
// each axis, gives the 3x3 convolution.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace afterglow::graph {

/// For 4 or 6 points.
std::vector<double> winograd_pairs(int64_t points);

/// For each point, how much each of the filter's taps counts. The divisions of the interpolation
/// are made here, where they cost nothing.
std::vector<std::array<double, 3>> winograd_filter_transform(int64_t points);

}  // namespace afterglow::graph
