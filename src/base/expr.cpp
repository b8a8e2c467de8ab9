#include "base/expr.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/error.h"
#include "base/real.h"

namespace afterglow {
namespace {

using Factors = std::vector<AtomRef>;

constexpr int64_t kUsualSize = 128;

int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  require(!__builtin_add_overflow(a, b, &result), "a size or an index overflows 64 bits");
  return result;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  require(!__builtin_mul_overflow(a, b, &result), "a size or an index overflows 64 bits");
  return result;
}

int64_t floor_div(int64_t a, int64_t b) { return (a / b) - (a % b < 0 ? 1 : 0); }

// Interval arithmetic, in which infinite bounds stay infinite.

constexpr int64_t kInfinity = Range::kInfinity;

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -kInfinity, kInfinity));
}

Range operator+(Range a, Range b) {
  return {std::min(a.low, b.low) <= -kInfinity ? -kInfinity : saturate(__int128{a.low} + b.low),
          std::max(a.high, b.high) >= kInfinity ? kInfinity : saturate(__int128{a.high} + b.high)};
}

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({__int128{a.low} * b.low, __int128{a.low} * b.high,
                                        __int128{a.high} * b.low, __int128{a.high} * b.high});
  return {saturate(low), saturate(high)};
}

Range operator/(Range a, Range divisor) {
  const int64_t least = std::max<int64_t>(divisor.low, 1);
  const int64_t most = std::max(divisor.high, least);
  return {a.low <= -kInfinity ? -kInfinity : floor_div(a.low, a.low < 0 ? least : most),
          a.high >= kInfinity ? kInfinity : floor_div(a.high, a.high < 0 ? most : least)};
}

// The order of the normal form.

std::strong_ordering atom_order(const AtomRef& a, const AtomRef& b) {
  if (a == b) return std::strong_ordering::equal;
  if (const auto order = std::tie(a->age, a->kind) <=> std::tie(b->age, b->kind); order != 0) {
    return order;
  }
  if (a->kind == Atom::Kind::Truncated) return structural_order(*a->real, *b->real);
  const auto order = structural_order(a->lhs, b->lhs);
  return order != 0 ? order : structural_order(a->rhs, b->rhs);
}

bool atom_less(const AtomRef& a, const AtomRef& b) { return atom_order(a, b) < 0; }

std::strong_ordering factor_order(const Factors& a, const Factors& b) {
  return std::lexicographical_compare_three_way(a.rbegin(), a.rend(), b.rbegin(), b.rend(),
                                                atom_order);
}

Expr make_atom(Atom::Kind kind, const Expr& lhs, const Expr& rhs, Range range) {
  return Expr(std::make_shared<const Atom>(Atom{.kind = kind,
                                                .age = std::max(lhs.age(), rhs.age()),
                                                .range = range,
                                                .lhs = lhs,
                                                .rhs = rhs}));
}

Expr make_symbol(std::string name, Range range, std::optional<Expr> extent,
                 std::optional<int64_t> typical = {}) {
  static std::atomic<uint64_t> symbols_made = 0;
  return Expr(std::make_shared<const Atom>(Atom{.kind = Atom::Kind::Symbol,
                                                .age = ++symbols_made,
                                                .range = range,
                                                .name = std::move(name),
                                                .extent = std::move(extent),
                                                .typical = typical}));
}

/// Min and Max take their operands in one order, so that equal ones compare equal.
Expr make_extreme(Atom::Kind kind, const Expr& a, const Expr& b, Range range) {
  const bool swaps = a.age() != b.age() ? a.age() < b.age() : structural_order(a, b) > 0;
  return swaps ? make_atom(kind, b, a, range) : make_atom(kind, a, b, range);
}

std::vector<Expr> operands_of(const Atom& atom) {
  return atom.kind == Atom::Kind::Truncated ? atom.real->integers()
                                            : std::vector{atom.lhs, atom.rhs};
}

/// Makes an atom again from changed operands, simplifying it.
template <typename Change>
Expr with_operands(const Atom& atom, const Change& change) {
  switch (atom.kind) {
    case Atom::Kind::FloorDiv: {
      const Expr divisor = change(atom.rhs);
      return change(atom.lhs) / (divisor.is_constant() ? max(divisor, 1) : divisor);
    }
    case Atom::Kind::Min: return min(change(atom.lhs), change(atom.rhs));
    case Atom::Kind::Max: return max(change(atom.lhs), change(atom.rhs));
    case Atom::Kind::Truncated: return truncate(atom.real->with_integers(change));
    case Atom::Kind::Symbol: break;
  }
  unreachable();
}

// Division.

struct Division {
  Expr quotient;
  Expr rest;
};

/// Splits `a` into `quotient * divisor + rest`, moving whole terms only.
Division split(const Expr& a, int64_t divisor) {
  const int64_t whole = floor_div(a.constant_term(), divisor);
  Division result{whole, a.constant_term() - (whole * divisor)};
  for (const Term& term : a.terms()) {
    if (term.coefficient % divisor == 0) {
      result.quotient += Expr(Term{term.coefficient / divisor, term.factors});
    } else {
      result.rest += Expr(term);
    }
  }
  return result;
}

/// `a / divisor`, if that is the same for all values of the symbols.
std::optional<int64_t> fixed_quotient(const Expr& a, int64_t divisor) {
  const Range quotient = a.range() / Range{divisor, divisor};
  return quotient.low == quotient.high ? std::optional(quotient.low) : std::nullopt;
}

Expr divide_by_constant(const Expr& a, int64_t divisor) {
  const auto [quotient, rest] = split(a, divisor);
  if (const auto fixed = fixed_quotient(rest, divisor)) return quotient + *fixed;

  // (g * x + y) / (g * d) is x / d when 0 <= y < g. This is what takes a lane out of a division.
  for (const Term& term : rest.terms()) {
    const int64_t common = std::gcd(term.coefficient, divisor);
    if (common == 1) continue;
    const auto [coarse, fine] = split(rest, common);
    if (const auto carry = fixed_quotient(fine, common)) {
      return quotient + (coarse + *carry) / (divisor / common);
    }
  }

  // (x / c + k) / d is (x + k * c) / (c * d).
  if (const Term& term = rest.terms().front();
      rest.terms().size() == 1 && term.coefficient == 1 && term.factors.size() == 1) {
    if (const Atom& inner = *term.factors.front();
        inner.kind == Atom::Kind::FloorDiv && inner.rhs.range().low > 0) {
      return quotient + (inner.lhs + inner.rhs * rest.constant_term()) / (inner.rhs * divisor);
    }
  }
  return quotient +
         make_atom(Atom::Kind::FloorDiv, rest, divisor, rest.range() / Range{divisor, divisor});
}

Division split(const Expr& a, const Expr& divisor) {
  const Term& leading = divisor.terms().back();
  Expr quotient;
  for (const Term& term : a.terms()) {
    if (term.coefficient % leading.coefficient != 0 ||
        !std::ranges::includes(term.factors, leading.factors, atom_less)) {
      continue;
    }
    Factors others;
    std::ranges::set_difference(term.factors, leading.factors, std::back_inserter(others),
                                atom_less);
    quotient += Expr(Term{term.coefficient / leading.coefficient, std::move(others)});
  }
  return {quotient, a - quotient * divisor};
}

Expr divide_by_polynomial(const Expr& a, const Expr& divisor) {
  const auto is_below = [](const Expr& rest, const Expr& limit) {
    return rest == 0 || (always_le(0, rest) && always_lt(rest, limit));
  };
  const auto [quotient, rest] = split(a, divisor);
  if (is_below(rest, divisor)) return quotient;

  // (x * n + y) / (k * n) is x / k when 0 <= y < n, as for the groups of an image's channels.
  if (const Term& term = divisor.terms()[0]; term.coefficient > 1 && divisor == Expr(term)) {
    const Expr unit(Term{1, term.factors});
    if (const auto [coarse, fine] = split(rest, unit); coarse != 0 && is_below(fine, unit))
      return quotient + coarse / term.coefficient;
  }
  return quotient + make_atom(Atom::Kind::FloorDiv, rest, divisor, rest.range() / divisor.range());
}

// Upper bounds in the symbols that an expression depends on. Unlike ranges, those can cancel.

/// With each counter at its last value.
Expr counter_bound(const Term& term) {
  const bool grows = term.coefficient > 0 && std::ranges::all_of(term.factors, [](const auto& f) {
                       return f->range.low >= 0;
                     });
  Expr product = term.coefficient;
  for (const AtomRef& factor : term.factors) {
    product *= grows && factor->extent ? *factor->extent - 1 : Expr(factor);
  }
  return product;
}

Expr symbolic_bound(const Term& term) {
  if (const Atom& atom = *term.factors[0];
      term.factors.size() == 1 && atom.kind == Atom::Kind::FloorDiv && atom.rhs.is_constant() &&
      term.coefficient % atom.rhs.value() == 0) {
    // d * (x / d) lies between x - (d - 1) and x.
    return (term.coefficient > 0 ? atom.lhs : atom.lhs - atom.rhs + 1) *
           (term.coefficient / atom.rhs.value());
  }
  return counter_bound(term);
}

Expr upper_bound(const Expr& sum, Expr (*bound_of)(const Term&) = symbolic_bound) {
  Expr bound = sum.constant_term();
  for (const Term& term : sum.terms()) bound += bound_of(term);
  return bound;
}

/// Whether `excess` is below 1 with its quotients taken as fractions. This relates those of one
/// size by several divisors, as strided layers make them.
bool is_below_one(const Expr& excess) try {
  constexpr int64_t kMostScale = int64_t{1} << 20;
  int64_t scale = 1;
  for (const Term& term : excess.terms()) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() == 1 && atom.kind == Atom::Kind::FloorDiv && atom.rhs.is_constant() &&
        atom.rhs.value() <= kMostScale && scale <= kMostScale)
      scale = std::lcm(scale, atom.rhs.value() / std::gcd(atom.rhs.value(), term.coefficient));
  }
  return scale > 1 && excess.terms().size() > 1 && upper_bound(excess * scale).range().high < scale;
} catch (const Error&) {
  return false;  // it overflows
}

/// Whether `excess` is never positive. A minimum or a maximum is taken apart into its two cases, up
/// to `splits` times.
bool never_positive(const Expr& excess, int splits) {
  const Range range = excess.range();
  if (range.high <= 0 || range.low > 0) return range.high <= 0;
  if (upper_bound(excess).range().high <= 0 || is_below_one(excess)) return true;
  // An extent may hold a quotient in its turn, as that of the vectors in a row does.
  if (const Expr last = upper_bound(excess, counter_bound);
      last != excess && never_positive(last, 0))
    return true;
  if (splits == 0) return false;

  const auto is_extreme = [](const Term& term) {
    const Atom::Kind kind = term.factors[0]->kind;
    return term.factors.size() == 1 && (kind == Atom::Kind::Min || kind == Atom::Kind::Max);
  };
  // A term that takes the larger of its cases needs both proved, which loses nothing, so it is
  // first.
  const auto takes_larger = [&](const Term& term) {
    return is_extreme(term) && (term.factors[0]->kind == Atom::Kind::Max) == (term.coefficient > 0);
  };
  auto term = std::ranges::find_if(excess.terms(), takes_larger);
  const bool needs_both = term != excess.terms().end();
  if (!needs_both) term = std::ranges::find_if(excess.terms(), is_extreme);
  if (term == excess.terms().end()) return false;
  const auto holds_for = [&](const Expr& operand) {
    return never_positive(excess - Expr(*term) + operand * term->coefficient, splits - 1);
  };
  const Atom& atom = *term->factors[0];
  return needs_both ? holds_for(atom.lhs) && holds_for(atom.rhs)
                    : holds_for(atom.lhs) || holds_for(atom.rhs);
}

std::string atom_text(const Atom& atom) {
  const auto grouped = [](const Expr& e) {
    return e.is_constant() || e.as_symbol() != nullptr ? to_string(e) : fmt::format("({})", e);
  };
  switch (atom.kind) {
    case Atom::Kind::Symbol: return atom.name;
    case Atom::Kind::FloorDiv: return fmt::format("({}/{})", grouped(atom.lhs), grouped(atom.rhs));
    case Atom::Kind::Min: return fmt::format("min({}, {})", atom.lhs, atom.rhs);
    case Atom::Kind::Max: return fmt::format("max({}, {})", atom.lhs, atom.rhs);
    case Atom::Kind::Truncated: return fmt::format("int({})", *atom.real);
  }
  unreachable();
}

}  // namespace

Expr::Expr(AtomRef atom) : Expr(Term{1, {std::move(atom)}}) {}

Expr::Expr(Term term) {
  if (term.factors.empty()) {
    constant_ = term.coefficient;
  } else if (term.coefficient != 0) {
    std::vector<Term> terms;
    terms.push_back(std::move(term));
    terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
  }
}

Expr::Expr(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  if (!terms.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
}

Expr Expr::symbol(std::string name, Range range, std::optional<int64_t> typical) {
  // Estimates multiply these, and must not overflow.
  constexpr int64_t kMostTypical = int64_t{1} << 31;
  if (typical && (*typical < 1 || *typical > kMostTypical)) typical.reset();
  return make_symbol(std::move(name), range, std::nullopt, typical);
}

Expr Expr::counter(std::string name, const Expr& extent) {
  const int64_t most = extent.range().high;
  return make_symbol(std::move(name),
                     {0, most >= kInfinity ? most : std::max<int64_t>(most - 1, 0)},
                     extent.is_constant() ? std::nullopt : std::optional(extent));
}

int64_t Expr::value() const {
  require<VaryingError>(is_constant(), "needs a fixed size in place of {}", *this);
  return constant_;
}

const Atom* Expr::as_symbol() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  const bool bare = term.coefficient == 1 && term.factors.size() == 1;
  return bare && term.factors[0]->kind == Atom::Kind::Symbol ? term.factors[0].get() : nullptr;
}

std::span<const Term> Expr::terms() const {
  return is_constant() ? std::span<const Term>() : std::span(*terms_);
}

Range Expr::range() const {
  Range sum{constant_, constant_};
  for (const Term& term : terms()) {
    Range product{term.coefficient, term.coefficient};
    for (const AtomRef& factor : term.factors) product = product * factor->range;
    sum = sum + product;
  }
  return sum;
}

uint64_t Expr::age() const { return is_constant() ? 0 : terms().back().factors.back()->age; }

std::vector<Expr> Expr::symbols() const {
  std::vector<Expr> found;
  for (const Term& term : terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->kind == Atom::Kind::Symbol) found.emplace_back(atom);
      for (const Expr& operand : operands_of(*atom))
        std::ranges::copy(operand.symbols(), std::back_inserter(found));
    }
  }
  std::ranges::sort(found, {}, &Expr::age);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

bool Expr::mentions(const std::function<bool(const Atom&)>& is_wanted_symbol) const {
  return std::ranges::any_of(terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const AtomRef& atom) {
      if (atom->kind == Atom::Kind::Symbol) return is_wanted_symbol(*atom);
      const auto has_it = [&](const Expr& operand) { return operand.mentions(is_wanted_symbol); };
      if (atom->kind == Atom::Kind::Truncated)
        return std::ranges::any_of(atom->real->integers(), has_it);
      return has_it(atom->lhs) || has_it(atom->rhs);
    });
  });
}

bool Expr::mentions(const Expr& symbol) const {
  return mentions([wanted = symbol.as_symbol()](const Atom& atom) { return &atom == wanted; });
}

std::optional<Expr> Expr::stride_of(const Expr& symbol) const {
  Expr stride;
  for (Term term : terms()) {
    const auto powers = std::erase_if(
        term.factors, [&](const AtomRef& factor) { return factor.get() == symbol.as_symbol(); });
    const Expr cofactor(std::move(term));
    if (powers > 1 || cofactor.mentions(symbol)) return std::nullopt;
    if (powers == 1) stride += cofactor;
  }
  return stride;
}

Expr Expr::substitute(const Expr& symbol, const Expr& replacement) const {
  if (!mentions(symbol)) return *this;
  Expr sum = constant_;
  for (const Term& term : terms()) {
    Expr product = term.coefficient;
    for (const AtomRef& atom : term.factors) {
      if (atom->kind == Atom::Kind::Symbol) {
        product *= atom.get() == symbol.as_symbol() ? replacement : Expr(atom);
      } else {
        product *= with_operands(
            *atom, [&](const Expr& operand) { return operand.substitute(symbol, replacement); });
      }
    }
    sum += product;
  }
  return sum;
}

Expr Expr::substitute(std::span<const Expr> symbols, std::span<const Expr> replacements) const {
  ensure(symbols.size() == replacements.size(), "every symbol has a replacement");
  Expr result = *this;
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (symbols[i] != replacements[i]) result = result.substitute(symbols[i], replacements[i]);
  }
  return result;
}

int64_t Expr::evaluate(const std::function<int64_t(const Atom&)>& value_of_symbol) const {
  const auto value_of = [&](const Expr& operand) { return operand.evaluate(value_of_symbol); };
  const auto factor = [&](const Atom& atom) {
    switch (atom.kind) {
      case Atom::Kind::Symbol: return value_of_symbol(atom);
      case Atom::Kind::FloorDiv:
        return floor_div(value_of(atom.lhs), std::max<int64_t>(value_of(atom.rhs), 1));
      case Atom::Kind::Min: return std::min(value_of(atom.lhs), value_of(atom.rhs));
      case Atom::Kind::Max: return std::max(value_of(atom.lhs), value_of(atom.rhs));
      case Atom::Kind::Truncated: break;
    }
    return with_operands(atom, [&](const Expr& x) { return Expr(value_of(x)); }).constant_;
  };
  int64_t sum = constant_;
  for (const Term& term : terms()) {
    int64_t product = term.coefficient;
    for (const AtomRef& atom : term.factors) product = checked_mul(product, factor(*atom));
    sum = checked_add(sum, product);
  }
  return sum;
}

Expr operator+(const Expr& a, const Expr& b) {
  if (a.is_constant() || b.is_constant()) {
    Expr sum = a.is_constant() ? b : a;
    sum.constant_ = checked_add(a.constant_, b.constant_);
    return sum;
  }
  std::vector<Term> terms;
  auto next = b.terms().begin();
  const auto end = b.terms().end();
  for (Term term : a.terms()) {
    for (; next != end && factor_order(next->factors, term.factors) < 0; ++next) {
      terms.push_back(*next);
    }
    if (next != end && factor_order(next->factors, term.factors) == 0) {
      term.coefficient = checked_add(term.coefficient, (next++)->coefficient);
    }
    if (term.coefficient != 0) terms.push_back(std::move(term));
  }
  terms.insert(terms.end(), next, end);
  return {checked_add(a.constant_, b.constant_), std::move(terms)};
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a.is_constant() && !b.is_constant()) return b * a;
  if (b.is_constant()) {
    if (b.constant_ == 0) return 0;
    if (b.constant_ == 1) return a;
    std::vector<Term> terms(a.terms().begin(), a.terms().end());
    for (Term& term : terms) term.coefficient = checked_mul(term.coefficient, b.constant_);
    return {checked_mul(a.constant_, b.constant_), std::move(terms)};
  }
  // Products of sums grow exponentially, which a small file could use to hang us.
  constexpr size_t kMostTerms = 256;
  constexpr size_t kMostFactors = 64;
  const auto degree = [](const Expr& e) {
    return std::ranges::max(e.terms(), {}, [](const Term& t) { return t.factors.size(); })
        .factors.size();
  };
  require<UnsupportedError>(
      a.terms().size() * b.terms().size() <= kMostTerms && degree(a) + degree(b) <= kMostFactors,
      "a size or an index is too complex");
  Expr product = a * b.constant_;
  for (const Term& y : b.terms()) {
    product += Expr(y) * a.constant_;
    for (const Term& x : a.terms()) {
      Term term{checked_mul(x.coefficient, y.coefficient), {}};
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), atom_less);
      product += Expr(std::move(term));
    }
  }
  return product;
}

std::strong_ordering structural_order(const Expr& a, const Expr& b) {
  if (a.constant_ != b.constant_ || a.terms_ == b.terms_) return a.constant_ <=> b.constant_;
  return std::lexicographical_compare_three_way(
      a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
      [](const Term& x, const Term& y) {
        const auto order = x.coefficient <=> y.coefficient;
        return order != 0 ? order : factor_order(x.factors, y.factors);
      });
}

bool operator==(const Expr& a, const Expr& b) { return structural_order(a, b) == 0; }

Expr operator/(const Expr& a, const Expr& b) {
  if (!b.is_constant()) return divide_by_polynomial(a, b);
  require(b.value() > 0, "a size or an index is divided by {}", b);
  if (a.is_constant()) return floor_div(a.value(), b.value());
  return b == 1 ? a : divide_by_constant(a, b.value());
}

Expr min(const Expr& a, const Expr& b) {
  if (always_le(a, b)) return a;
  if (always_le(b, a)) return b;
  const Range x = a.range();
  const Range y = b.range();
  return make_extreme(Atom::Kind::Min, a, b, {std::min(x.low, y.low), std::min(x.high, y.high)});
}

Expr max(const Expr& a, const Expr& b) {
  if (always_le(b, a)) return a;
  if (always_le(a, b)) return b;
  const Range x = a.range();
  const Range y = b.range();
  return make_extreme(Atom::Kind::Max, a, b, {std::max(x.low, y.low), std::max(x.high, y.high)});
}

bool always_le(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value();
  constexpr int kMostSplits = 3;
  return never_positive(a - b, kMostSplits);
}

int64_t estimate(const Expr& expr) {
  return expr.evaluate([](const Atom& s) {
    return std::clamp(s.typical.value_or(kUsualSize), s.range.low, s.range.high);
  });
}

int64_t high_estimate(const Expr& expr) {
  return expr.evaluate([](const Atom& s) {
    return std::clamp(std::max(s.typical.value_or(0), kUsualSize), s.range.low, s.range.high);
  });
}

std::string to_string(const Expr& expr) {
  std::string text;
  const auto append = [&](int64_t coefficient, std::string product) {
    std::string digits = fmt::to_string(coefficient);
    if (coefficient < 0) digits.erase(0, 1);
    if (!text.empty()) {
      text += coefficient < 0 ? " - " : " + ";
    } else if (coefficient < 0) {
      text += "-";
    }
    text += digits == "1" && !product.empty() ? product.erase(0, 1) : digits + product;
  };
  for (const Term& term : expr.terms()) {
    std::string product;
    for (const AtomRef& factor : term.factors) product += "*" + atom_text(*factor);
    append(term.coefficient, product);
  }
  if (expr.is_constant() || expr.constant_term() != 0) append(expr.constant_term(), "");
  return text;
}

}  // namespace afterglow
