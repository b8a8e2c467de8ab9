// The values that a model's size symbols have in one call.
#pragma once

#include <algorithm>
#include <span>

#include "base/condition.h"
#include "base/error.h"
#include "base/shape.h"

namespace afterglow {

struct Sizes {
  std::span<const Expr> symbols;
  Ints values;  // one for each symbol

  int64_t operator()(const Expr& expr) const {
    if (expr.is_constant()) return expr.constant_term();
    return expr.evaluate([this](const Atom& symbol) { return values[position_of(symbol)]; });
  }

  Ints operator()(const Shape& shape) const {
    Ints result(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) result[axis] = (*this)(shape[axis]);
    return result;
  }

  bool meet(const Condition& condition) const { return (*this)(condition.margin) >= 0; }
  bool meet(std::span<const Condition> conditions) const {
    return std::ranges::all_of(conditions, [this](const Condition& c) { return meet(c); });
  }

  size_t position_of(const Atom& symbol) const {
    const auto found = std::ranges::find(symbols, &symbol, &Expr::as_symbol);
    ensure(found != symbols.end(), "every size symbol is declared");
    return found - symbols.begin();
  }

  /// Those of the symbols in `sizes`, such as "batch = 2, length = 5".
  std::string describe(const Shape& sizes) const;

  /// For a symbol that gets its value during the call. Throws InputError if that is out of range.
  void bind(const Expr& symbol, int64_t value);
  /// For a condition on such symbols. Throws IndexError or InputError.
  void check(const Condition& condition) const;
};

/// Such as "n from 1 to 512".
std::string describe_range(const Expr& symbol);

}  // namespace afterglow
