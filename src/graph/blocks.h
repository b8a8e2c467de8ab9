// Block quantization: each 32 neighbours along a sum have one scale, in the weights and in the rows
// that multiply them. The layout suits every target, so loading packs nothing, and a tied embedding
// reads the very bytes that the head multiplies.
//
// A weight is (level - 2^(bits - 1)) * scale. Levels are unsigned and rows signed, as x86's dot
// products want, so the zero point costs one number for each block of a row. A panel has 16
// columns, and a step of it has 4 bytes for each column: 4 neighbours along the sum in 8 bits, or
// 4 in the low halves and the next 4 in the high ones.
#pragma once

#include <cstdint>

namespace afterglow::graph {

inline constexpr int64_t kBlock = 32;
inline constexpr int64_t kPanel = 16;
/// The widest register tile takes two panels.
inline constexpr int64_t kPaddedColumns = 32;

/// The words of a row's block. Its first 8 hold the levels, as i8. Levels 2i and 2i + 1 add up to
/// at most 128 in size, so their products with two bytes fit i16.
inline constexpr int64_t kScaleWord = 8;        // float32
inline constexpr int64_t kByteZeroWord = 9;     // -128 times the sum of the levels
inline constexpr int64_t kNibbleZeroWord = 10;  // -8 times it, as an i16 beside a 0
inline constexpr int64_t kBlockWords = 11;

}  // namespace afterglow::graph
