#include <algorithm>
#include <optional>

#include "base/error.h"
#include "loops/ir.h"

namespace afterglow::loops {
namespace {

enum class Role : uint8_t { Value, Pointer, Variable };

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : defined_(kernel.ids) {
    for (const Expr& size : kernel.sizes) symbols_.push_back(size.as_symbol());
    symbols_.push_back(kernel.first_task.as_symbol());
    symbols_.push_back(kernel.end_task.as_symbol());
  }

  void verify(const Block& block) {
    const size_t outer_symbols = symbols_.size();
    for (const Statement& statement : block) {
      type_ = statement.type;
      role_ = Role::Value;
      std::visit([this](const auto& operation) { check(operation); }, statement.operation);
      if (statement.id != kNone) defined_.at(statement.id) = {statement.type, role_};
    }
    for (const Statement& statement : block) {
      if (statement.id != kNone) defined_[statement.id].reset();
    }
    symbols_.resize(outer_symbols);
  }

 private:
  struct Definition {
    Type type;
    Role role;
  };

  Type use(Id id, Role role = Role::Value) const {
    const std::optional<Definition>& definition = defined_.at(id);
    if (!definition || definition->role != role) unreachable("an id is in scope, in its own role");
    return definition->type;
  }

  void use(const Expr& expr) const {
    ensure(!expr.mentions([this](const Atom& s) { return std::ranges::count(symbols_, &s) == 0; }),
           "a symbol is in scope");
  }

  void access(Id pointer, const Expr& offset, Id mask, Type moved) const {
    use(offset);
    ensure(use(pointer, Role::Pointer).element == moved.element, "memory keeps its type");
    ensure(mask == kNone || use(mask) == Type{DType::Bool, moved.lanes}, "a mask fits its access");
  }

  void check(const Literal& /*unused*/) const { ensure(type_.lanes == 1, "a literal is scalar"); }
  void check(const LaneNumbers& /*unused*/) const { ensure(type_.lanes > 1, "lanes are several"); }
  void check(const Evaluate& s) const { use(s.expr); }
  void check(const Apply& s) const {
    std::vector<DType> elements;
    for (const Id operand : s.operands) {
      ensure(use(operand).lanes == type_.lanes, "operands have the result's lanes");
      elements.push_back(use(operand).element);
    }
    ensure(result_type(s.fn, elements) == type_.element, "a function has its result type");
  }
  void check(const Ldexp& s) const {
    ensure(use(s.value) == type_ && use(s.exponent) == type_, "ldexp keeps its type");
  }
  void check(const Dot& s) const {
    const Type left = use(s.left);
    ensure(use(s.sums) == type_ && left.lanes * size_of(left.element) == 4 &&
               use(s.right).lanes * size_of(left.element) == type_.lanes * size_of(type_.element),
           "a dot product has as many bits as its sums");
  }
  void check(const Cast& s) const {
    const Type from = use(s.operand);
    if (s.kind == Cast::Kind::Bits) {
      ensure(from.lanes * size_of(from.element) == type_.lanes * size_of(type_.element),
             "bits keep their number");
      return;
    }
    ensure(s.kind == Cast::Kind::Splat ? from == Type{type_.element} : from.lanes == type_.lanes,
           "a cast changes either the element or the lanes");
  }
  void check(const Shuffle& s) const {
    const Type from = use(s.first);
    ensure(from == use(s.second) && std::ssize(s.picks) == type_.lanes &&
               std::ranges::max(s.picks) < 2 * from.lanes,
           "a shuffle picks lanes that exist");
  }
  void check(const Any& s) const {
    ensure(use(s.lanes).element == DType::Bool && use(s.lanes).lanes > 1, "any takes a mask");
  }
  void check(const Bind& s) {
    ensure(use(s.value).element == DType::I64, "an index is i64");
    symbols_.push_back(s.symbol.as_symbol());
  }
  void check(const Parameter& /*unused*/) { role_ = Role::Pointer; }
  void check(const Scratch& s) {
    use(s.byte_offset);
    role_ = Role::Pointer;
  }
  void check(const Advance& s) {
    access(s.pointer, s.offset, kNone, type_);
    role_ = Role::Pointer;
  }
  void check(const Choose& s) {
    ensure(use(s.condition) == Type{DType::Bool} && use(s.if_true, Role::Pointer) == type_ &&
               use(s.if_false, Role::Pointer) == type_,
           "one condition chooses between like pointers");
    role_ = Role::Pointer;
  }
  void check(const Load& s) const { access(s.pointer, s.offset, s.mask, type_); }
  void check(const Store& s) const { access(s.pointer, s.offset, s.mask, use(s.value)); }
  void check(const Prefetch& s) const {
    use(s.pointer, Role::Pointer);
    use(s.offset);
  }
  void check(const Declare& /*unused*/) { role_ = Role::Variable; }
  void check(const Read& s) const {
    ensure(use(s.variable, Role::Variable) == type_, "a variable keeps its type");
  }
  void check(const Assign& s) const {
    ensure(use(s.variable, Role::Variable) == use(s.value), "a variable keeps its type");
  }
  void check(const For& s) {
    use(s.begin);
    use(s.end);
    symbols_.push_back(s.counter.as_symbol());
    verify(s.body);
    symbols_.pop_back();
  }
  void check(const If& s) {
    ensure(use(s.condition) == Type{DType::Bool}, "a branch has one condition");
    verify(s.body);
  }
  void check(const Check& s) const {
    ensure(use(s.failed).element == DType::Bool && s.number > 0, "a check tests a condition");
  }
  void check(const Poll& s) const { use(s.work); }

  std::vector<std::optional<Definition>> defined_;
  std::vector<const Atom*> symbols_;
  Type type_;                // of the statement being checked
  Role role_ = Role::Value;  // of what it defines
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).verify(kernel.body); }

}  // namespace afterglow::loops
