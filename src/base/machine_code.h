// What the code generator makes and the runtime loads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace afterglow {

/// What a kernel's scratch begins with.
struct ScratchHeader {
  /// Is 0 when the step starts, and then the kernel's own.
  int64_t memo = 0;
  /// Unless it is null, a long task calls it with `context` every few milliseconds, and ends early
  /// if it returns anything but 0.
  int32_t (*should_stop)(void* context) = nullptr;
  void* context = nullptr;
};

/// Runs tasks `begin` to `end - 1` of a kernel. Returns 0, or the number, from 1, of a check that
/// failed. `scratch` belongs to the calling thread, and lasts for all its tasks of one step.
using KernelFunction = int32_t (*)(void* const* buffers, const int64_t* sizes, int64_t begin,
                                   int64_t end, void* scratch);

/// What it means when one of a kernel's checks fails.
struct Fault {
  bool is_index_error;
  std::string message;
};

/// One position-independent KernelFunction with its constants.
struct MachineCode {
  /// A pointer-sized slot for the address of a function of the C library.
  struct Import {
    std::string name;
    size_t offset;
  };

  std::vector<std::byte> bytes;  // to be placed at a multiple of kAlignment
  size_t entry = 0;
  std::vector<Import> imports;
};

}  // namespace afterglow
