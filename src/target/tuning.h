// The compiler's constants that come from how fast a machine is, and not from what is correct.
// They were chosen on Zen 3, 4 and 5 cores, with the models of `scripts/bench`.
#pragma once

#include <cstddef>
#include <cstdint>

namespace afterglow::tuning {

// Tasks.

/// About a microsecond of simple work: less does not pay for moving it to another core.
inline constexpr int64_t kElementsPerTask = 8192;
/// So many multiply-adds count as one such element.
inline constexpr int64_t kProductsPerElement = 32;
/// What an element of a sort and a resampled one cost, in such elements. Both are estimates.
inline constexpr int64_t kSortCost = 40;
inline constexpr int64_t kSampleCost = 16;
/// A product with fewer rows waits for its weights, so it is cut into tasks as if it had these.
/// One row takes 14 microseconds on 1 MiB of weights, which two cores hold in their L2 and one does
/// not.
inline constexpr int64_t kFewestRowsCounted = 8;
/// A grid has at least so many tiles if it can, so that threads which start late still get a share.
/// With 4 equal ones for each thread, the worst imbalance is a fifth.
inline constexpr int64_t kFewestTiles = 8;
inline constexpr int64_t kTilesPerThread = 4;
/// The threads of a model that is compiled ahead are known only when it runs.
inline constexpr int64_t kThreadsPlannedAhead = 8;
/// A long reduction is cut into parts of two tasks' worth, unless it has a tile for each of so many
/// threads already. That changes how it rounds, so the real number has no say.
inline constexpr int64_t kElementsPerPart = 2 * kElementsPerTask;
inline constexpr int64_t kMostThreadsPlanned = 64;
/// For that count, so many columns are a tile.
inline constexpr int64_t kColumnsPerPart = 256;
/// A partial result is stored and loaded, which so many terms repay. It takes a single line rather
/// than a few, so that the line's producer can sum it. Both are estimates.
inline constexpr int64_t kFewestTermsPerPart = 24;
inline constexpr int64_t kFewestLinesPerPart = 9;
/// The updates of a scatter that get a thread, and the row that repays looking at every index.
inline constexpr int64_t kLeastScatteredPerTile = 2 * kElementsPerTask;
inline constexpr int64_t kFewestScatteredColumns = 16;

// Vectors.

/// Of a long chain such as a sigmoid's. On Zen 3 that went from 19 cycles a vector to 11.
inline constexpr int64_t kInterleavedVectors = 4;
/// Up to this stride, whole loads and shuffles take fewer instructions than a load for each lane.
inline constexpr int64_t kMostShuffledStride = 4;
/// The side of a block that is transposed in registers. Its rows are whole cache lines.
inline constexpr int64_t kTransposedBlock = 64;
/// The elements that repay the code for that, in each call or just once. Gathering takes about a
/// nanosecond for each, and LLVM some milliseconds more.
inline constexpr int64_t kLeastTransposed = 2048;
inline constexpr int64_t kLeastTransposedOnce = int64_t{1} << 20;

// Chains of layers.

/// Enough for a squeeze-and-excite block's scaling, two products, a window and the next sums.
inline constexpr size_t kMostChained = 5;
/// Each thread computes the overlap of its first strip again: 2 lines for a 3x3 window.
inline constexpr int64_t kFewestLinesPerThread = 6;
/// Four register tiles, so that the one which is not full counts little.
inline constexpr int64_t kFewestRowsPerStrip = 24;

// Blocks of a product.

/// Tall blocks spread the cost of fetching a panel, and short ones keep their rows in L1.
inline constexpr int64_t kTallBlock = 256;
inline constexpr int64_t kShortBlock = 48;
/// With fewer columns in a task, fetching the left operand starts to show.
inline constexpr int64_t kColumnsPerBlock = 64;
/// Enough to cover the latency of a multiply-add, 4 cycles, on two pipes.
inline constexpr int64_t kIndependentSums = 8;
/// Each row of a convolution's tile has its own pointer, and x86 has few integer registers.
inline constexpr int64_t kMostTileRows = 10;
/// A tile of quantized blocks has a sum of integers beside each of floats.
inline constexpr int64_t kMostBlockTileRows = 6;
/// A sum of no more steps gets no loop.
inline constexpr int64_t kMostUnrolledDepth = 4;
/// How far ahead a weight is prefetched if it is used only once.
inline constexpr int64_t kStepsAhead = 64;
inline constexpr int64_t kLeastBytesAhead = 4096;
/// With rows that run across memory, products of 192 to 768 columns reached 78% of the peak, and
/// else 93%. A transposed copy costs as much as some 20 columns.
inline constexpr int64_t kColumnsToTransposeFor = 128;
/// Up to so many rows, packing the other operand takes longer than transposing the result.
inline constexpr int64_t kMostRowsSwapped = 32;
/// A product with one column and more terms than two vectors is quicker as a reduction.
inline constexpr int64_t kFewestTermsFolded = 16;
/// So is one with a fixed column, if padding that to a panel would take more than 1 MiB.
inline constexpr int64_t kMostTermsPadded = 16384;
/// A load in a register tile, in multiply-adds.
inline constexpr double kCostOfLoad = 4.0 / 3;
/// The share of the usual tile's cost below which a narrower one is taken, and a wider one.
inline constexpr double kNarrowerPanelsCost = 0.98;
inline constexpr double kWiderPanelsCost = 0.95;

// Convolutions, windows and reductions.

/// So few channels fill too little of a vector, so loops take several pixels at once.
inline constexpr int64_t kImageChannels = 4;
/// With fewer, testing each tap against the borders costs more than a padded copy.
inline constexpr int64_t kFewestChannelsUnpadded = 16;
/// The neighbouring results that a window computes together, sharing their loads.
inline constexpr int64_t kLongestRun = 8;
/// A wider window gets a loop, which bounds the code.
inline constexpr int64_t kMostUnrolledTaps = 11;
/// Independent accumulators hide the latency of the folding instruction.
inline constexpr int64_t kAccumulators = 4;
/// The instructions that fold a vector of 8 or 16 lanes, with their latency.
inline constexpr double kCostOfFoldingLanes = 12;
/// The runs of a long line that make one tile, which is some microseconds.
inline constexpr int64_t kMostRunsPerTile = 64;
/// A sum down the columns streams so many rows at once, a page of each. Going down 32 columns at a
/// time took three times as long for 4096 x 1024. Few terms stay in registers throughout.
inline constexpr int64_t kRowsFolded = 8;
inline constexpr int64_t kMostColumnsFolded = 1024;
inline constexpr int64_t kMostTermsAtOnce = 64;
/// The rows of a softmax or a scan that go side by side: two cache lines of floats.
inline constexpr int64_t kRowsAcross = 32;

// Sorting. Both are where the counts of instructions cross.

/// The most 32-bit keys that are sorted by counting the smaller ones.
inline constexpr int64_t kMostRanked = 160;
/// From here on digits have 11 bits and not 8.
inline constexpr int64_t kMostForShortDigits = 8192;

// Attention.

/// The keys and values that a task holds in scratch at once: with 64 features, 120 KiB.
inline constexpr int64_t kKeysPerBlock = 240;
/// Copying those costs 3% of the work for so many queries.
inline constexpr int64_t kQueriesPerTask = 128;
/// Up to so many queries fill too little of a register tile, so the threads split the keys instead.
/// Rounding the keys and values to bfloat16 then costs more than it saves.
inline constexpr int64_t kFewQueries = 16;
/// Then a task takes so many keys, which is a few microseconds.
inline constexpr int64_t kKeysPerRun = 256;
/// With no more keys, neither splitting nor skipping them repays its extra kernels.
inline constexpr int64_t kFewKeys = 128;

// Tuning.

/// The least time of so many varies by 1 to 2% on a shared core, so a winner has to gain more.
inline constexpr int kTuningRounds = 9;
inline constexpr double kLeastTunedGain = 1.03;

// Generation.

/// A longer prompt goes in equal parts, which bounds the memory of a call.
inline constexpr int64_t kTokensPerPrefill = 256;

// Winograd's method.

/// Transformed weights are float32. Narrow ones were meant to be small, so only few may grow.
inline constexpr double kMostWidenedByWinograd = 768 * 1024;
/// In vector operations, with the loads and stores.
inline constexpr double kWinogradCostPerPoint = 12;
/// Likewise for a point of filters that change in each call, as in training.
inline constexpr double kWinogradCostPerWeight = 40;
/// The share of L2 that weights may take and still stay there, beside a small block.
inline constexpr double kWinogradShareOfL2 = 0.625;
/// A block of tiles has so many if its weights come from memory.
inline constexpr int64_t kFewestStreamingTiles = 32;
/// With so many along each side, two thirds of them touch no border.
inline constexpr int64_t kFewestTilesWithInterior = 12;
/// The gain that repays the larger weights and rounding errors.
inline constexpr double kLeastWinogradGain = 1.15;

// Where a lower precision pays.

/// Up to this many uses of each weight in a call, fetching the weights takes most of the time.
inline constexpr double kMemoryBoundReuse = 16;
/// ResNet-18 has 92% of its work in 3x3 convolutions, and with AVX2 int8 gains it nothing.
inline constexpr double kBreakEvenShareOf3x3 = 0.8;

}  // namespace afterglow::tuning
