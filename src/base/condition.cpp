#include "base/condition.h"

#include "base/format.h"

namespace afterglow {
namespace {

/// Spells `excess relation 0` without minus signs, and with a symbol on the left.
std::string spelled(const Expr& excess, std::string_view relation, std::string_view mirrored) {
  Expr left;
  for (const Term& term : excess.terms()) {
    if (term.coefficient > 0) left += Expr(term);
  }
  if (left == 0) {
    return fmt::format("{} {} {}", excess.constant_term() - excess, mirrored,
                       excess.constant_term());
  }
  return fmt::format("{} {} {}", left, relation, left - excess);
}

}  // namespace

Condition at_least(const Expr& a, const Expr& b) { return {a - b, spelled(a - b, ">=", "<=")}; }

Condition same(const Expr& a, const Expr& b) {
  return {min(a - b, b - a), spelled(a - b, "==", "==")};
}

Condition different(const Expr& a, const Expr& b) {
  return {max(a - b, b - a) - 1, spelled(a - b, "!=", "!=")};
}

Condition operator&(const Condition& a, const Condition& b) {
  if (always_holds(a) || never_holds(b)) return b;
  if (always_holds(b) || never_holds(a)) return a;
  return {min(a.margin, b.margin), fmt::format("{} and {}", a.text, b.text)};
}

Condition operator|(const Condition& a, const Condition& b) {
  if (always_holds(a) || never_holds(b)) return a;
  if (always_holds(b) || never_holds(a)) return b;
  return {max(a.margin, b.margin), fmt::format("({} or {})", a.text, b.text)};
}

}  // namespace afterglow
