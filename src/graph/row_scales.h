// The result of RowScales: what quantizing a row to 8 bits needs to know of it, from one kernel.
#pragma once

#include <cstdint>
#include <limits>

namespace afterglow::graph {

/// The positions along its last axis. All are computed in float32.
enum RowScale : uint8_t {
  kRowStep,     // 255 of them span the row's values and 0
  kRowInverse,  // of the step
  kRowZero,     // the level of 0, rounded
  kRowSum,      // of the second operand's row, or 0 without one
  kRowScaleCount,
};

/// Keeps a step of nothing but zeros from dividing by zero.
inline constexpr double kLeastStep = std::numeric_limits<float>::min();

}  // namespace afterglow::graph
