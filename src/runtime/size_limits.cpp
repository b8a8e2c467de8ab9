#include "runtime/size_limits.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

namespace afterglow::runtime {
namespace {

/// The symbol, but with only these values.
Expr narrowed(const Expr& symbol, Range range) {
  return range.low == range.high ? Expr(range.low) : Expr::symbol(to_string(symbol), range);
}

/// Halves a symbol's range until a condition is decided for each part.
struct Search {
  /// False if it gives up, as it does on `n % 2 == 0`.
  bool run(Range range) {
    if (budget-- == 0) return false;
    const Condition here{margin.substitute(symbol, narrowed(symbol, range))};
    if (always_holds(here)) return true;
    if (never_holds(here)) {
      failures.push_back(range);
      return true;
    }
    // Most conditions exclude small sizes, so the lower part of a wide range is kept short.
    const int64_t middle = std::midpoint(range.low, range.high);
    const int64_t cut = range.low < 0 ? middle : std::min(middle, (2 * range.low) + 1);
    return run({range.low, cut}) && run({cut + 1, range.high});
  }

  Expr symbol;
  Expr margin;
  std::vector<Range> failures;
  int budget = 80;
};

std::optional<std::vector<Range>> failures_of(const Condition& condition, const Expr& symbol) {
  Search search{symbol, condition.margin};
  try {
    if (search.run(symbol.range())) return std::move(search.failures);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it overflows, which decides nothing
  }
  return std::nullopt;
}

/// Tries sizes of 0 and 1 apart from larger ones, as a model's branches do.
bool holds_in_every_case(const Expr& margin, int& budget) {
  if (always_holds({margin})) return true;
  for (const Expr& symbol : margin.symbols()) {
    const auto [low, high] = symbol.range();
    if (low < 0 || low > 1 || --budget < 0) continue;
    return holds_in_every_case(margin.substitute(symbol, low), budget) &&
           (low == high ||
            holds_in_every_case(margin.substitute(symbol, narrowed(symbol, {low + 1, high})),
                                budget));
  }
  return false;
}

SizeLimits::Allowed without(const Expr& symbol, std::vector<Range> failures) {
  SizeLimits::Allowed allowed{to_string(symbol), symbol.range()};
  std::vector<Range>& holes = allowed.holes;
  std::ranges::sort(failures, {}, &Range::low);
  for (const Range next : failures) {
    if (next.low <= allowed.range.low) {
      allowed.range.low = std::max(allowed.range.low, next.high + 1);
    } else if (!holes.empty() && next.low <= holes.back().high + 1) {
      holes.back().high = std::max(holes.back().high, next.high);
    } else {
      holes.push_back(next);
    }
  }
  if (!holes.empty() && holes.back().high == allowed.range.high) {
    allowed.range.high = holes.back().low - 1;
    holes.pop_back();
  }
  return allowed;
}

/// The values of `all` that are not allowed.
std::vector<Range> refused(const SizeLimits::Allowed& allowed, Range all) {
  return joined(allowed.holes,
                {{all.low, allowed.range.low - 1}, {allowed.range.high + 1, all.high}});
}

void allow(SizeLimits::Allowed& allowed, const SizeLimits::Allowed& more) {
  const Range all{std::min(allowed.range.low, more.range.low),
                  std::max(allowed.range.high, more.range.high)};
  std::vector<Range> failures;
  for (const Range a : refused(allowed, all)) {
    for (const Range b : refused(more, all)) {
      const Range both{std::max(a.low, b.low), std::min(a.high, b.high)};
      if (both.low <= both.high) failures.push_back(both);
    }
  }
  allowed = without(Expr::symbol(allowed.name, all), std::move(failures));
}

}  // namespace

SizeLimits limits_of(std::span<const Signature> variants) {
  const Signature& first = variants.front();
  SizeLimits limits = limits_of(first);
  for (const Signature& other : variants.subspan(1)) {
    for (const SizeLimits::Allowed& theirs : limits_of(other).sizes) {
      const auto ours = std::ranges::find(limits.sizes, theirs.name, &SizeLimits::Allowed::name);
      if (ours != limits.sizes.end()) allow(*ours, theirs);
    }
    for (size_t input = 0; input < first.inputs.size(); ++input) {
      const Shape& varying = first.inputs[input].type.shape;
      const Shape& fixed = other.inputs[input].type.shape;
      for (size_t axis = 0; axis < varying.size(); ++axis) {
        const auto allowed =
            std::ranges::find(limits.sizes, to_string(varying[axis]), &SizeLimits::Allowed::name);
        if (allowed != limits.sizes.end() && fixed[axis].is_constant())
          allow(*allowed, {"", {fixed[axis].value(), fixed[axis].value()}});
      }
    }
  }
  return limits;
}

SizeLimits limits_of(const Signature& signature) {
  std::vector<std::vector<Range>> failures(signature.sizes.size());
  std::vector<Condition> others;
  for (const Condition& condition : signature.conditions) {
    const std::vector<Expr> symbols = condition.margin.symbols();
    const auto found = symbols.size() == 1 ? failures_of(condition, symbols[0]) : std::nullopt;
    if (!found) {
      others.push_back(condition);
      continue;
    }
    const auto position = std::ranges::find(signature.sizes, symbols[0]) - signature.sizes.begin();
    std::ranges::copy(*found, std::back_inserter(failures.at(position)));
  }

  SizeLimits limits;
  std::vector<Expr> within;
  for (size_t i = 0; i < signature.sizes.size(); ++i) {
    const Expr& size = signature.sizes[i];
    const Range range = limits.sizes.emplace_back(without(size, std::move(failures[i]))).range;
    within.push_back(range.low < range.high ? narrowed(size, range) : size);
    if (signature.is_inner(size)) limits.sizes.pop_back();
  }
  for (const Condition& other : others) {
    if (int budget = 40;
        !holds_in_every_case(other.margin.substitute(signature.sizes, within), budget))
      limits.conditions.push_back(other.text);
  }
  return limits;
}

}  // namespace afterglow::runtime
