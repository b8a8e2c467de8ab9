// The values that a model's size symbols have in one call.
#pragma once

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/shape.h"

namespace afterglow {

struct Sizes {
  std::span<const Expr> symbols;
  Ints values;  // one for each symbol

  int64_t operator()(const Expr& expr) const {
    if (expr.is_constant()) return expr.constant_term();
    return expr.evaluate([this](const Atom& symbol) {
      const auto found = std::ranges::find(symbols, &symbol, &Expr::as_symbol);
      ensure(found != symbols.end(), "every size symbol is declared");
      return values[found - symbols.begin()];
    });
  }

  Ints operator()(const Shape& shape) const {
    Ints result(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) result[axis] = (*this)(shape[axis]);
    return result;
  }
};

}  // namespace afterglow
