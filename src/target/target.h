// A CPU, as data. The generators know a target only through these numbers.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace afterglow {

enum class Architecture : uint8_t { X86, Arm };

struct Target {
  std::string_view name;
  Architecture architecture = Architecture::X86;
  std::string_view llvm_cpu;
  /// What the CPU must have, by LLVM's names. It includes all that `llvm_cpu` implies.
  std::vector<std::string_view> features;
  int64_t vector_bytes;
  int64_t vector_registers;
  /// Of those, how many a register tile leaves for broadcasts and products.
  int64_t spare_registers = 1;
  /// The most vectors in one row of a register tile.
  int64_t tile_vectors;
  /// Steps of a register tile in one iteration. A 6x16 step is so short that the loop's own
  /// instructions show: on Zen 3, 4 steps were about 5% quicker than 1.
  int64_t unrolled_steps = 1;
  /// The left operand of the dot product for 8-bit integers. Where the CPU has none that is exact,
  /// they are widened to 16 bits.
  DType byte_dot = DType::I16;
  /// Whether it then has one for u8 too, which saturates unless each pair of products fits i16.
  bool has_paired_byte_dot = false;
  bool has_bfloat16_dot = false;
  bool converts_float16 = true;
  /// Whether one instruction multiplies a vector by powers of two.
  bool has_ldexp = false;
  /// The L2 cache that one core can count on.
  int64_t l2_bytes;
  /// What a core gets from memory in the time of one vector multiply-add. On Zen 5, two cores did
  /// 14 G of those a second and read 40 GB.
  double memory_bytes_per_multiply_add = 2.9;
  /// The target whose float32 code is the same, if this one only adds dot products to it.
  std::string_view extends;

  bool has(std::string_view feature) const;
  bool runs_here() const;

  /// Narrower types keep float32's count, so that one loop can mix types.
  int lanes(DType dtype = DType::F32) const {
    return static_cast<int>(vector_bytes / (size_of(dtype) == 8 ? 8 : 4));
  }
};

/// Within an architecture, the fastest comes first.
std::span<const Target> all_targets();

/// Throws Error for an unknown name.
const Target& find_target(std::string_view name);

/// The target called `name`, or for an empty name the fastest that this CPU runs. Throws Error for
/// an unknown name and for a target that this CPU cannot run.
const Target& host_target(std::string_view name = {});

}  // namespace afterglow
