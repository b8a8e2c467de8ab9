#include "base/sizes.h"

namespace afterglow {

std::string Sizes::describe(const Shape& sizes) const {
  std::vector<std::string> parts;
  for (const Expr& symbol : symbols) {
    if (std::ranges::any_of(sizes, [&](const Expr& size) { return size.mentions(symbol); }))
      parts.push_back(fmt::format("{} = {}", symbol, (*this)(symbol)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

void Sizes::bind(const Expr& symbol, int64_t value) {
  const Atom& atom = *symbol.as_symbol();
  if (value < atom.range.low || value > atom.range.high ||
      (atom.extent && value >= (*this)(*atom.extent))) {
    fail<InputError>("the model takes a size from its data, and expected {}, but got {}",
                     describe_range(symbol), value);
  }
  values[position_of(atom)] = value;
}

void Sizes::check(const Condition& condition) const {
  if (meet(condition)) return;
  const std::string message = fmt::format("the model needs {}, but its data gave {}",
                                          condition.text, describe({condition.margin}));
  if (condition.is_about_an_index) throw IndexError(message);
  throw InputError(message);
}

std::string describe_range(const Expr& symbol) {
  const auto [low, high] = symbol.range();
  return high >= Range::kInfinity ? fmt::format("{} at least {}", symbol, low)
                                  : fmt::format("{} from {} to {}", symbol, low, high);
}

}  // namespace afterglow
