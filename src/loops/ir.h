// The loop IR: nested loops over explicit vectors, in SSA form apart from declared variables.
//
// Bounds and addresses are Exprs. Their symbols are the model's sizes, loop counters, and values
// given a name by Bind. An Expr that mentions a vector's name is itself a vector.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/expr.h"
#include "base/function.h"
#include "base/scalar.h"

namespace afterglow::loops {

struct Type {
  DType element = DType::I64;
  int lanes = 1;

  bool operator==(const Type&) const = default;
};

std::string to_string(Type type);

/// Names the statement that defines a value, a pointer or a variable.
using Id = int32_t;
inline constexpr Id kNone = -1;

struct Statement;
using Block = std::vector<Statement>;

// Values.

struct Literal {
  Scalar value;
};
/// 0, 1, 2, ... across the lanes.
struct LaneNumbers {};
struct Evaluate {
  Expr expr;
};
struct Apply {
  Fn fn;
  std::vector<Id> operands;
};
/// value * 2^exponent, both floats. Only where the target has it.
struct Ldexp {
  Id value;
  Id exponent;
};
/// Adds to each lane of `sums` the dot product of `left` with that lane's run of `right`. Runs are
/// 32 bits long. Integer sums are exact, if bytes keep to the instruction's `pair_limit`.
/// Where its own sums are i16, so may these be, one for each half of a run.
struct Dot {
  Id sums;
  Id left;
  Id right;
};
/// To the statement's type.
struct Cast {
  enum class Kind : uint8_t { Convert, Bits, Splat };
  Kind kind;
  Id operand;
};
/// Picks from the lanes of `first` followed by those of `second`.
struct Shuffle {
  Id first;
  Id second;
  std::vector<int> picks;
};
/// Whether any lane is set.
struct Any {
  Id lanes;
};
struct Bind {
  Expr symbol;
  Id value;
};

// Pointers. The statement's type is that of their elements, and offsets count elements.

struct Parameter {
  int position;
};
struct Scratch {
  Expr byte_offset;
};
struct Advance {
  Id pointer;
  Expr offset;
};
struct Choose {
  Id condition;
  Id if_true;
  Id if_false;
};

// Memory. A scalar offset means consecutive elements, and a vector one a gather or scatter. Lanes
// that the mask turns off touch no memory, and load as zero.

struct Load {
  Id pointer;
  Expr offset;
  Id mask;
  bool read_only;  // nothing writes there while the kernel runs
};
struct Store {
  Id pointer;
  Expr offset;
  Id value;
  Id mask;
};
/// Into L2. Any address is allowed.
struct Prefetch {
  Id pointer;
  Expr offset;
};

// Variables.

struct Declare {};
struct Read {
  Id variable;
};
struct Assign {
  Id variable;
  Id value;
};

// Control.

struct For {
  Expr counter;
  Expr begin;
  Expr end;
  Block body;
};
struct If {
  Id condition;
  Block body;
};
/// If any lane of `failed` is set, the kernel carries on and returns `number` at its end.
struct Check {
  Id failed;
  int number;
};
/// Counts `work` elements, and after each million asks the ScratchHeader whether to return.
struct Poll {
  Expr work;
};

using Operation = std::variant<Literal, LaneNumbers, Evaluate, Apply, Ldexp, Dot, Cast, Shuffle,
                               Any, Bind, Parameter, Scratch, Advance, Choose, Load, Store,
                               Prefetch, Declare, Read, Assign, For, If, Check, Poll>;

struct Statement {
  Id id;  // kNone if it defines nothing
  Type type;
  Operation operation;
};

/// The body of a KernelFunction. Its tasks are independent, so any thread may run any of them.
struct Kernel {
  std::vector<Expr> sizes;
  Expr first_task;  // symbols for the arguments `begin` and `end`
  Expr end_task;
  Expr tasks;
  Expr scratch_bytes;
  Id ids = 0;
  Block body;
};

/// For people. It leaves things out, so kernels are compared by `identity`.
std::string print(const Kernel& kernel);

/// Checks that every id and symbol is in scope where it is used, and that the types agree. Throws
/// InternalError.
void verify(const Kernel& kernel);

}  // namespace afterglow::loops
