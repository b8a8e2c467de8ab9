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
    return fmt::format("{} {} {}", for_people(to_string(excess.constant_term() - excess)), mirrored,
                       excess.constant_term());
  }
  return fmt::format("{} {} {}", for_people(to_string(left)), relation,
                     for_people(to_string(left - excess)));
}

}  // namespace

std::string for_people(std::string_view text) {
  constexpr size_t kLongest = 160;  // the sizes deep in a padded network fill pages
  std::string result;
  for (const char c : text) {
    const bool continues_character = (static_cast<unsigned char>(c) & 0xC0U) == 0x80U;
    if (result.size() >= kLongest && !continues_character) return result + "...";
    result.append(c == '/' ? 2 : 1, c);
  }
  return result;
}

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
