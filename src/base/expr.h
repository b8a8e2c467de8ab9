// Integer expressions over named symbols: tensor dimensions, loop bounds and addresses.
//
// An expression is always in normal form: a constant plus a sorted sum of products of atoms. So
// equal polynomials compare equal. There is no remainder atom: `a % b` is `a - b * (a / b)`, which
// makes an index that one view takes apart and the next puts together cancel by plain arithmetic.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace afterglow {

/// Inclusive bounds on a value.
struct Range {
  static constexpr int64_t kInfinity = int64_t{1} << 62;
  int64_t low = -kInfinity;
  int64_t high = kInfinity;
};

class Real;
struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient;
  std::vector<AtomRef> factors;  // sorted, never empty
};

class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}
  explicit Expr(AtomRef atom);
  explicit Expr(Term term);

  /// A new symbol, distinct from every other whatever its name.
  static Expr symbol(std::string name, Range range, std::optional<int64_t> typical = {});
  /// A new symbol that takes values from 0 to `extent - 1`.
  static Expr counter(std::string name, const Expr& extent);

  bool is_constant() const { return terms_ == nullptr; }
  /// The value of a constant. Throws VaryingError if it depends on a symbol.
  int64_t value() const;
  /// The symbol, if the expression is just that.
  const Atom* as_symbol() const;

  int64_t constant_term() const { return constant_; }
  /// Terms of older symbols come first, so that partial sums are invariant in inner loops.
  std::span<const Term> terms() const;
  Range range() const;
  /// That of its newest symbol.
  uint64_t age() const;
  /// Each once, from the oldest.
  std::vector<Expr> symbols() const;

  bool mentions(const std::function<bool(const Atom&)>& is_wanted_symbol) const;
  bool mentions(const Expr& symbol) const;
  /// The `s` for which this is `s * symbol + rest`, with neither mentioning the symbol.
  std::optional<Expr> stride_of(const Expr& symbol) const;
  Expr substitute(const Expr& symbol, const Expr& replacement) const;
  Expr substitute(std::span<const Expr> symbols, std::span<const Expr> replacements) const;
  int64_t evaluate(const std::function<int64_t(const Atom&)>& value_of_symbol) const;

  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);
  /// Structural: `!=` means "not the same expression", not "never the same value".
  friend bool operator==(const Expr& a, const Expr& b);
  friend std::strong_ordering structural_order(const Expr& a, const Expr& b);

 private:
  Expr(int64_t constant, std::vector<Term> terms);

  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Atom {
  enum class Kind : uint8_t { Symbol, FloorDiv, Min, Max, Truncated };

  Kind kind;
  uint64_t age;  // of the newest symbol inside; identifies a symbol
  Range range;
  std::string name;
  Expr lhs;
  Expr rhs;
  std::optional<Expr> extent;        // a counter's, when it is not a constant
  std::shared_ptr<const Real> real;  // what is truncated
  std::optional<int64_t> typical;    // a symbol's value in an example
};

struct StructuralLess {
  bool operator()(const Expr& a, const Expr& b) const { return structural_order(a, b) < 0; }
};

inline Expr operator-(const Expr& a) { return a * -1; }
inline Expr operator-(const Expr& a, const Expr& b) { return a + -b; }
inline Expr& operator+=(Expr& a, const Expr& b) { return a = a + b; }
inline Expr& operator*=(Expr& a, const Expr& b) { return a = a * b; }

/// Rounds down. The divisor must be positive wherever the result is used. Elsewhere, as in the
/// addresses of an empty tensor, the result is some number in its range.
Expr operator/(const Expr& a, const Expr& b);
inline Expr operator%(const Expr& a, const Expr& b) { return a - b * (a / b); }
inline Expr ceil_div(const Expr& a, const Expr& b) { return (a + b - 1) / b; }
inline Expr round_up(const Expr& a, const Expr& b) { return ceil_div(a, b) * b; }
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

/// True if `a <= b` for all values of the symbols. False means "could not tell".
bool always_le(const Expr& a, const Expr& b);
inline bool always_lt(const Expr& a, const Expr& b) { return always_le(a + 1, b); }

/// The value where each symbol has its typical one, or 128 if none is known. For heuristics only.
int64_t estimate(const Expr& expr);
/// Likewise for some of the larger calls, for a choice that costs a small call little.
int64_t high_estimate(const Expr& expr);

std::string to_string(const Expr& expr);

}  // namespace afterglow
