// Writes the loop IR. Generators describe one element with a symbolic index; the builder works out
// from that index whether an access is a scalar, a run of consecutive elements or a gather.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/operand.h"
#include "loops/ir.h"
#include "target/target.h"

namespace afterglow::loops {

class Builder;

/// A scalar or a vector. Scalars are splatted wherever they meet a vector.
struct Value {
  Builder* builder = nullptr;
  Id id = kNone;
  Type type;
};

/// Which lanes count. No value means all of them.
using Mask = std::optional<Value>;

struct Pointer {
  Id id = kNone;
  DType element = DType::F32;
  Expr size;  // in elements
  bool read_only = false;
};

struct Variable {
  Id id = kNone;
  Type type;
};

class Builder {
 public:
  using Body = std::function<void(const Expr& counter)>;

  Builder(const Target& target, std::vector<Expr> sizes);

  const Target& target() const { return *target_; }
  Kernel finish() &&;

  Value literal(DType dtype, Scalar value);
  /// An Expr as an i64.
  Value index(const Expr& expr);
  /// An i64, known to lie in `range`, as an Expr.
  Expr bind(Value value, Range range);
  /// A symbol for a long formula, which keeps what is made of it simple.
  Expr name(const Expr& expr, Range range);
  Value apply(Fn fn, const std::vector<Value>& operands);
  Value ldexp(Value value, Value exponent);
  Value dot(Value sums, Value left, Value right);
  Value convert(Value value, DType dtype);
  Value bits(Value value, DType dtype);
  Value splat(Value value, int lanes);
  Value shuffle(Value first, Value second, std::vector<int> picks);
  Value any(Value mask);

  /// A symbol for the number of each of `width` lanes. Expressions are simplified on the promise
  /// that a mask turns off those from `active` on.
  Expr lane(int width, const Expr& active);
  /// Turns off the lanes from `count` on.
  Mask first_lanes(int width, const Expr& count);
  /// `mask`, and `a < b`.
  Mask where_less(const Expr& a, const Expr& b, const Mask& mask = {});
  /// `mask`, and `0 <= position < size`.
  Mask where_inside(const Expr& position, const Expr& size, const Mask& mask = {});

  /// The kernel's next buffer.
  Pointer parameter(DType element, const Expr& size, bool read_only);
  /// Memory of the running thread.
  Pointer scratch(DType element, const Expr& size);
  /// One i64 of the running thread, which is 0 until its first task of a step. It can say what an
  /// earlier task has left in scratch.
  Pointer memo();
  Pointer advance(const Pointer& pointer, const Expr& offset);
  Pointer choose(Value condition, const Pointer& if_true, const Pointer& if_false);

  /// Lanes that the mask turns off hold an unspecified value.
  Value load(const Pointer& pointer, const Expr& offset, const Mask& mask = {});
  void store(const Pointer& pointer, const Expr& offset, Value value, const Mask& mask = {});
  void prefetch(const Pointer& pointer, const Expr& offset);

  Variable variable(Value initial);
  Value read(const Variable& variable);
  void assign(const Variable& variable, Value value);

  /// Adds `count` tasks to the kernel. Not inside a loop.
  void tasks(const Expr& count, const Body& body);
  void loop(const Expr& extent, const Body& body);
  /// The iterations of that loop from `begin` to `end - 1`.
  void partial_loop(const Expr& extent, const Expr& begin, const Expr& end, const Body& body);
  /// `condition` is one scalar for all lanes.
  void when(const Mask& condition, const std::function<void()>& body);
  /// Calls `body` for each number below `count`, and takes one statement from each call in turn.
  /// They must be independent. A core looks too little ahead to overlap long chains by itself.
  void interleave(size_t count, const std::function<void(size_t)>& body);
  void check(Value failed, int number);
  /// Likewise, but then no task runs. Before any are added.
  void check_first(Value failed, int number);
  /// Lets an interruption end a task that may do `total` elements' work, of which this is `work`.
  void poll(const Expr& work, const Expr& total);

 private:
  struct VectorSymbol {
    Expr symbol;
    int lanes;
    bool is_lane;
  };

  /// An offset as the IR wants it, and how many lanes it addresses.
  struct Address {
    Expr offset;
    int lanes;
    /// From lane to lane, if that is a constant. Otherwise 0.
    int64_t stride = 0;
    Expr first;  // then the offset of the first lane
  };

  Value define(Type type, Operation operation);
  void emit(Operation operation);
  Block nested(const std::function<void()>& body);
  std::string fresh_name(std::string_view prefix);
  std::vector<const VectorSymbol*> vector_symbols_in(const Expr& expr) const;
  Address address(const Expr& offset) const;
  Value load_with_stride(const Pointer& pointer, const Address& from);
  void store_in_pieces(const Pointer& pointer, const Expr& first, Value value, int count);
  Value first_lane(Value value);
  /// The pointer, or if it has no elements another whose first can be read.
  Pointer never_empty(const Pointer& pointer);

  const Target* target_;
  Kernel kernel_;
  std::vector<Block> open_blocks_{1};
  std::unordered_map<const Atom*, VectorSymbol> vector_symbols_;
  /// The masks that are known to be a number of first lanes.
  std::unordered_map<Id, int> prefixes_;
  Mask may_start_;
  int parameters_ = 0;
  int names_ = 0;
};

using Operand = OperandOf<Value>;

Value apply(Fn fn, std::initializer_list<Operand> operands);

inline Value operator-(Value x) { return apply(Fn::Neg, {x}); }
inline Value operator~(Value x) { return apply(Fn::Not, {x}); }
inline Value operator+(Operand a, Operand b) { return apply(Fn::Add, {a, b}); }
inline Value operator-(Operand a, Operand b) { return apply(Fn::Sub, {a, b}); }
inline Value operator*(Operand a, Operand b) { return apply(Fn::Mul, {a, b}); }
inline Value operator/(Operand a, Operand b) { return apply(Fn::Div, {a, b}); }
inline Value operator&(Operand a, Operand b) { return apply(Fn::And, {a, b}); }
inline Value operator|(Operand a, Operand b) { return apply(Fn::Or, {a, b}); }
inline Value operator<<(Operand a, Operand b) { return apply(Fn::Shl, {a, b}); }
inline Value operator>>(Operand a, Operand b) { return apply(Fn::Shr, {a, b}); }
inline Value operator<(Operand a, Operand b) { return apply(Fn::Lt, {a, b}); }
inline Value operator<=(Operand a, Operand b) { return apply(Fn::Le, {a, b}); }
inline Value equal(Operand a, Operand b) { return apply(Fn::Eq, {a, b}); }
inline Value minimum(Operand a, Operand b) { return apply(Fn::Min, {a, b}); }
inline Value maximum(Operand a, Operand b) { return apply(Fn::Max, {a, b}); }
inline Value mul_add(Operand a, Operand b, Operand c) { return apply(Fn::MulAdd, {a, b, c}); }
inline Value select(Value condition, Operand a, Operand b) {
  return apply(Fn::Select, {condition, a, b});
}

/// `value` where the mask is on, and `otherwise` elsewhere.
inline Value blend(const Mask& mask, Value value, Operand otherwise) {
  return mask ? select(*mask, value, otherwise) : value;
}

inline Mask both(const Mask& a, const Mask& b) {
  if (a && b) return *a & *b;
  return a ? a : b;
}

}  // namespace afterglow::loops
