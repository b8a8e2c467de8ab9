#include "graph/winograd.h"

namespace afterglow::graph {

// Reciprocal points near 1 keep all the coefficients near 1, and so the rounding errors small.
std::vector<double> winograd_pairs(int64_t points) {
  if (points == 4) return {1};
  return {2.0 / 3, 1.5};
}

std::vector<std::array<double, 3>> winograd_filter_transform(int64_t points) {
  std::vector<double> finite{0};
  for (const double p : winograd_pairs(points)) finite.insert(finite.end(), {p, -p});
  std::vector<std::array<double, 3>> rows;
  for (const double p : finite) {
    double distances = 1;
    for (const double other : finite) distances *= other == p ? 1 : p - other;
    rows.push_back({1 / distances, p / distances, p * p / distances});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

}  // namespace afterglow::graph
