// A compiled model as plain data. Running it needs neither LLVM nor PyTorch.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/array.h"
#include "base/buffer.h"
#include "base/machine_code.h"
#include "runtime/signature.h"

namespace afterglow::runtime {

/// Where a buffer is. Instructions know it by its number.
struct Location {
  enum class Space : uint8_t { Input, Output, Constant, Arena };

  Space space;
  size_t index;  // of that input, output, constant or arena
  Expr offset;   // in the arena, in bytes
  Expr bytes;
};

/// Memory whose size becomes known at one time: the first's when the call starts, and any other's
/// at its Reserve.
struct Arena {
  Expr bytes;
  Expr scratch_bytes;  // for each thread
};

struct Launch {
  size_t number;  // among the launches
  size_t kernel;
  std::vector<size_t> buffers;
  Expr tasks;
  size_t scratch_arena = 0;
  std::vector<Fault> faults;  // by the number of the check, from 1
  size_t results = 1;         // it writes to so many of its first buffers
};

/// Runs the instructions up to the one at `end` `count` times.
struct Loop {
  Expr counter;
  Expr count;
  size_t end;
};

struct EndLoop {
  size_t loop;
  Expr again;  // if it is not positive, the loop ends early
};

/// Gives a symbol the i64 in a buffer.
struct Bind {
  Expr symbol;
  size_t buffer;
};

struct Check {
  Condition condition;
};

struct Reserve {
  size_t arena;
};

/// Keeps the elements of an input that are about to be overwritten: one block of them for each of
/// `positions`. All but `dtype` counts in elements.
struct Backup {
  /// Moves the block by `stride` times the i64 at its position in a buffer.
  struct Shift {
    size_t buffer;
    Expr size;
    Expr stride;
  };

  size_t buffer;
  DType dtype;
  Expr start;
  Shape shape;
  Shape strides;
  Expr positions = 1;
  std::vector<Shift> shifts;
  /// In a loop, the size of the buffer. Once the blocks add up to it, all of it is kept instead.
  std::optional<Expr> whole;
};

using Instruction = std::variant<Launch, Loop, EndLoop, Bind, Check, Reserve, Backup>;

struct Program {
  Signature signature;
  std::vector<MachineCode> kernels;
  std::vector<Array> constants;  // each contiguous
  std::vector<Arena> arenas = std::vector<Arena>(1);
  std::vector<Location> buffers;
  std::vector<Instruction> instructions;
  /// The buffer of each output. One whose shape comes from the data lies in an arena.
  std::vector<size_t> outputs;
};

}  // namespace afterglow::runtime
