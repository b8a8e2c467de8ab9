// The generators' constants that come from how fast a machine is, and not from what is correct.
// They were chosen on Zen 3 and Zen 4 cores, with the models of `scripts/bench`.
#pragma once

#include <cstdint>

namespace afterglow::tuning {

// Tasks.

/// About a microsecond of simple work: less does not pay for moving it to another core.
inline constexpr int64_t kElementsPerTask = 8192;
/// So many multiply-adds count as one such element.
inline constexpr int64_t kProductsPerElement = 32;
/// A product with fewer rows waits for its weights, so it is cut into tasks as if it had these.
/// One row takes 14 microseconds on 1 MiB of weights, which two cores hold in their L2 and one does
/// not.
inline constexpr int64_t kFewestRowsCounted = 8;
/// A product has at least so many if it can, so that threads which start late still get a share.
inline constexpr int64_t kFewestTasks = 8;

// Blocks of a product.

/// Tall blocks spread the cost of fetching a panel, and short ones keep their rows in L1.
inline constexpr int64_t kTallBlock = 256;
inline constexpr int64_t kShortBlock = 48;
/// With fewer columns in a task, fetching the left operand starts to show.
inline constexpr int64_t kColumnsPerTask = 64;
/// Enough to cover the latency of a multiply-add, 4 cycles, on two pipes.
inline constexpr int64_t kIndependentSums = 8;

}  // namespace afterglow::tuning
