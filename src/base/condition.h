// Conditions on sizes. Whatever states one, a call checks it as soon as those sizes are known.
#pragma once

#include <string>

#include "base/expr.h"

namespace afterglow {

struct Condition {
  /// The condition holds where this is not negative.
  Expr margin;
  /// For messages, such as "n >= 2".
  std::string text;
  /// Whether PyTorch raises an IndexError where it does not hold.
  bool is_about_an_index = false;
};

Condition at_least(const Expr& a, const Expr& b);
inline Condition at_most(const Expr& a, const Expr& b) { return at_least(b, a); }
Condition same(const Expr& a, const Expr& b);
Condition different(const Expr& a, const Expr& b);

/// Text with sizes in it, cut short if it is long, and with Python's sign for their division.
std::string for_people(std::string_view text);
Condition operator&(const Condition& a, const Condition& b);
Condition operator|(const Condition& a, const Condition& b);

/// False means "could not tell", as for `always_le`.
inline bool always_holds(const Condition& c) { return always_le(0, c.margin); }
inline bool never_holds(const Condition& c) { return always_lt(c.margin, 0); }

/// 1 where the condition holds, and else 0.
inline Expr indicator(const Condition& c) { return min(max(c.margin + 1, 0), 1); }

}  // namespace afterglow
