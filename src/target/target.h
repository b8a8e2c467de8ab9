// A CPU, as data. The generators know a target only through these numbers.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "platform/cpu.h"

namespace afterglow {

using platform::Architecture;

/// Multiplies neighbours along a sum, and adds their products up within each lane. A lane of the
/// right operand is as wide as one of the sums.
struct DotInstruction {
  DType left;
  DType right;
  DType sums;
  /// LLVM's name for it. If empty, it is spelled out in ordinary arithmetic.
  std::string_view intrinsic;
  /// Whether it takes the earlier sums. If not, an addition follows.
  bool accumulates = true;
  /// If not 0, it saturates unless each two neighbouring weights add up to at most this.
  int64_t pair_limit = 0;
  /// The registers that a step needs besides its operands and sums.
  int64_t temporaries = 0;

  /// How many neighbours one step of a register tile takes.
  int64_t run() const { return 4 / size_of(left); }
};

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
  /// The vectors in one row of a register tile, unless the columns suit another number better.
  int64_t tile_vectors;
  /// Steps of a register tile in one iteration. A 6x16 step is so short that the loop's own
  /// instructions show: on Zen 3, 4 steps were about 5% quicker than 1.
  int64_t unrolled_steps = 1;
  /// For each kind of operand, the fastest comes first.
  std::vector<DotInstruction> dots;
  bool converts_float16 = true;
  /// Without them, a masked store takes many cycles.
  bool has_mask_registers = false;
  /// Whether one instruction multiplies a vector by powers of two.
  bool has_ldexp = false;
  /// Whether LLVM reorders a block's instructions. With AVX-512 it hoists loads until sums spill,
  /// which cost a 7x7 convolution a fifth on Zen 5. With AVX2, products lose as much without it.
  bool is_rescheduled = true;
  /// The most steps of a float32 product whose sums stay in registers. Unlike the caches' sizes, it
  /// decides how they round, so it is the same on all CPUs of a target.
  int64_t slab_steps = 512;
  /// Of one core. `host_target` has the real size, and the others a usual one.
  int64_t l2_bytes;
  /// How many the work is cut up for. Any other number gives the same results.
  int64_t threads = 1;
  /// What a core gets from memory in the time of one vector multiply-add. On Zen 5, two cores did
  /// 14 to 17 G of those a second, and read 40 to 62 GB.
  double memory_bytes_per_multiply_add = 3.3;
  /// The target whose float32 code is the same, if this one only adds dot products to it.
  std::string_view extends;

  bool has(std::string_view feature) const;
  bool runs_here() const;
  /// The same, planned for so many threads.
  Target on(int64_t thread_count) const;

  /// The one for such a left operand, or null.
  const DotInstruction* dot(DType left) const;
  /// The fastest that is exact for bytes whose weights keep to `pair_limit`, or with 0 for any.
  const DotInstruction& dot_for_bytes(int64_t pair_limit = 0) const;
  /// Whether any bytes are multiplied as they are, as with VNNI.
  bool has_byte_dot() const { return is_byte(dot_for_bytes().left); }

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
